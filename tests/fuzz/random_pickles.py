"""Pickles that parse, of calls that the reader interprets, with some arguments of the wrong kind.

Changing bytes seldom gets there: it breaks the pickle's stack long before a call is made.
"""

import re
import struct

VIEW = b"<storage><small><shape><shape>"
DTYPE = b"cnumpy\ndtype\n(<=f4>tR(K\x03<order>tb"
UTILS = b"ctorch._utils\n_rebuild_"
MODULE = (
    b"<=_parameters><dict><=_buffers><dict><=_modules><dict><=_non_persistent_buffers_set><set>"
)

# `<name>` is one of a rule's choices, and `<=text>` a string.
RULES = {
    "small": [b"K\x00", b"K\x00", b"K\x01"],
    "shape": [b"K\x02\x85", b"K\x02\x85", b"K\x01K\x02\x86", b"K\x00\x85", b")"],
    "order": [b"<=|>", b"U\x01>"],
    "key": [b"<=model>", b"<=a.weight>", b"<=b.weight>", b"<=ema>", b"<=>", b"<=.>", b"K\x00"],
    "scalar": [b"N", b"\x88", b"J\xff\xff\xff\xff", b"G\x7f\xf8" + bytes(6), b"U\x01\xe9", b"<key>"]
    + [b"\x8a\x08" + b"\x7f" * 8, b"\x8a\x09" + b"\x80" * 9, b"cm\nC\n", b"ctorch\nfloat32\n"],
    "bytes": [b"C\x08abcdefgh", b"U\x08abcdefgh", b"c_codecs\nencode\n(<=abcdefgh><=latin1>tR"]
    + [b"B\x00\x04\x00\x00" + b"a" * 1024],
    "class": [b"ctorch\nFloatStorage\n", b"ctorch\nQInt32Storage\n"],
    "storage": [b"(<=storage><class><=0><=cpu>K\x08tQ", b"(<=storage><class><=1><=cpu>K\x00tQ"],
    "tensor": [
        UTILS + b"tensor_v2\n(" + VIEW + b"\x89<dict>tR",
        UTILS + b"tensor_v3\n(" + VIEW + b"\x89}ctorch\ncomplex64\n(<=conj>\x88<=neg>\x88dtR",
        UTILS + b"parameter_with_state\n(<tensor>\x88}<dict>tR",
        UTILS + b"qtensor\n(" + VIEW + b"(ctorch\nper_channel_affine\n<tensor><small>t\x89}tR",
        UTILS + b"sparse_tensor\n(<scalar>(<tensor><tensor><shape>ttR",
        UTILS + b"nested_tensor\n(<tensor><tensor><tensor>tR",
        UTILS + b"meta_tensor_no_storage\n(ctorch\nfloat32\n<shape><shape>\x89tR",
        UTILS + b"device_tensor_from_numpy\n(<array>ctorch\nfloat16\n<=cpu>\x89tR",
        b"ctorch._tensor\n_rebuild_from_type_v2\n(" + UTILS + b"wrapper_subclass\ncm\nC\n"
        b"(cm\nC\nctorch\nfloat32\n<shape>t<dict>tR",
    ],
    "array": [
        b"cnumpy\n_reconstruct\n)R(K\x01<shape>" + DTYPE + b"\x88<bytes>tb",
        b"cnumpy\n_frombuffer\n(<bytes>" + DTYPE + b"M\x00\x01\x85<=F>tR",
        b"cnumpy\nscalar\n(" + DTYPE + b"U\x04abcdtR",
    ],
    "dict": [
        b"}",
        b"}<put>(<key><value><key><tensor>u",
        b"ccollections\nOrderedDict\n)R<key><value>s",
    ],
    "set": [b"\x8f<put>(<value>\x90", b"(<value>\x91", b"cbuiltins\nset\n(]<value>atR"],
    "object": [
        b"cm\nC\n)\x81<put>(" + MODULE + b"<key><value>db",
        b"cm\nC\n(<value><value>t\x81",
        b"cargparse\nNamespace\n)R<put><dict>b",
        b"(<value><value>o<put><value>a",
        b"ccollections\nCounter\n(<dict>tR",
        b"ccopy_reg\n_reconstructor\n(cm\nC\ncm\nC\n<value>tR",
        b"comegaconf\nDictConfig\n)\x81<put>(<=_content><value>db",
        b"cpathlib\nPath\n(<key><key>tR",
    ],
    "value": [b"<scalar>", b"<tensor>", b"<array>", b"<dict>", b"<set>", b"<object>", b"<storage>"]
    + [b"<bytes>", b"]<put>(<value><value>e", b"(<value><value>t<put>", b"<get>", b"<get>"],
}


def random_pickle(rng, has_storages):
    remembered = 0

    def expand(name, depth):
        nonlocal remembered
        if name.startswith("="):
            return b"X" + struct.pack("<I", len(name) - 1) + name[1:].encode()
        if name == "put":
            remembered += 1
            return b"r" + struct.pack("<I", remembered - 1)
        if name == "get":
            return b"j" + struct.pack("<I", rng.randrange(remembered)) if remembered else b"N"
        if depth > 5 and name in ("value", "dict"):
            return expand("get", depth) if name == "value" else b"}"
        if name in ("tensor", "storage") and not has_storages:
            name = "array"
        choices = RULES["value" if rng.random() < 0.03 else name]
        choice = choices[0] if depth > 5 and name == "tensor" else rng.choice(choices)
        return re.sub(rb"<([\w=.|]+)>", lambda part: expand(part[1].decode(), depth + 1), choice)

    return b"\x80\x04" + expand(rng.choice(["value", "object", "dict"]), 0) + b"."
