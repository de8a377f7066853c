#!/usr/bin/env python3
"""Export a PyTorch model for ckpt-train, in training mode and in eval mode."""

from __future__ import annotations

import argparse
import ast
import contextlib
import fcntl
import importlib
import io
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

# The build fills this in.
VERSION = "@PROJECT_VERSION@"
REFUSED, TROUBLE = 1, 2


def fail(message: str, status: int = TROUBLE) -> NoReturn:
    print(f"ckpt-export: {message}", file=sys.stderr)
    sys.exit(status)


def gist(error: Exception) -> str:
    return f"{type(error).__name__}: " + "\n  ".join(str(error).strip().splitlines()[:8])


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        fail(f"{message}\n  try ckpt-export --help")


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = Parser("ckpt-export", description=__doc__, epilog="The manual is ckpt-export(1).")
    add = parser.add_argument
    add("factory", metavar="MODULE:FUNCTION", help="returns a model, or (model, example inputs)")
    add("arguments", metavar="ARG", nargs="*", help="VALUE or NAME=VALUE, for the function")
    add("-o", "--output", metavar="OUT", type=Path, required=True, help="NAME.pt2")
    add("-f", "--force", action="store_true", help="replace OUT and NAME.eval.pt2")
    add("--input", metavar="SHAPE", type=numbers, help="one float sample, such as 3,224,224")
    add(
        "--dynamic",
        metavar="[NAME:]DIMS",
        action="append",
        default=[],
        help="dimensions that vary beside the batch, such as 2,3 or mask:1,2 (repeatable)",
    )
    add("--seed", metavar="N", type=int, default=0, help="for the initial weights (default: 0)")
    add("--version", action="version", version=f"ckpt-export {VERSION}")
    return parser.parse_intermixed_args()


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def call_factory(factory: str, arguments: list[str]) -> Any:
    module, _, function = factory.rpartition(":")
    if not module:
        fail(f"{factory}: it is not MODULE:FUNCTION")
    sys.path.insert(0, os.getcwd())
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).parent))
        module = Path(module).stem
    positional, named = [], {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if equals and name.isidentifier():
            named[name] = literal(value)
        else:
            positional.append(literal(argument))
    try:
        make: Any = importlib.import_module(module)
        for name in function.split("."):
            make = getattr(make, name)
    except (ImportError, AttributeError) as error:
        fail(f"{factory}: {error}")
    try:
        return make(*positional, **named)
    except Exception:
        fail(f"{factory} failed:\n{traceback.format_exc()}")


class Example:
    """The inputs of one call, and which dimensions of their tensors vary."""

    def __init__(self, model: Any, inputs: Any, dynamic: list[str]) -> None:
        import inspect

        import torch
        from torch.utils import _pytree as pytree

        if isinstance(inputs, torch.Tensor):
            inputs = (inputs,)
        is_named = hasattr(inputs, "keys")
        self.call = ((), dict(inputs)) if is_named else (tuple(inputs), {})
        by_name = inspect.signature(model.forward).bind(*self.call[0], **self.call[1]).arguments
        paths = {
            id(leaf): ".".join(str(getattr(key, "key", getattr(key, "idx", ""))) for key in path)
            for path, leaf in pytree.tree_leaves_with_path(dict(by_name))
        }
        # One tensor given twice would be traced as one input.
        leaves, self.tree = pytree.tree_flatten(self.call)
        self.names = [paths.get(id(leaf), "") for leaf in leaves]
        self.leaves = [leaf.clone() if torch.is_tensor(leaf) else leaf for leaf in leaves]
        self.dims = [{0} if getattr(leaf, "ndim", 0) else set() for leaf in leaves]
        for option in dynamic:
            self.add_dynamic(option)

    def add_dynamic(self, option: str) -> None:
        name, _, text = option.rpartition(":")
        if not text.replace(",", "").isdigit():
            fail(f"--dynamic {option}: it is not [NAME:]DIMS")
        chosen = [
            dims
            for own, leaf, dims in zip(self.names, self.leaves, self.dims, strict=True)
            if (not name or f".{own}".endswith(f".{name}"))
            and getattr(leaf, "ndim", 0) > max(numbers(text))
        ]
        if not chosen:
            fail(f"--dynamic {option}: none of {', '.join(self.names)} fits that")
        for dims in chosen:
            dims.update(numbers(text))

    def resized(self, size_of: Callable[[int, int], int]) -> tuple[Any, Any]:
        """The call with `size_of(dim, size)` for each dynamic size. Values are repeated, so that
        token ids and labels stay valid."""
        import torch

        leaves = []
        for leaf, dims in zip(self.leaves, self.dims, strict=True):
            for dim in dims:
                size = leaf.shape[dim]
                indices = torch.arange(size_of(dim, size), device=leaf.device) % size
                leaf = leaf.index_select(dim, indices)
            leaves.append(leaf)
        args, kwargs = self.tree.unflatten(leaves)
        return args, kwargs

    def traced(self) -> tuple[Any, Any]:
        """Tracing takes a size of 1 as fixed."""
        return self.resized(lambda _, size: max(size, 2))

    def others(self) -> Iterator[tuple[Any, Any]]:
        """A model may have a largest size, so the second choice is smaller."""
        yield self.resized(lambda dim, size: size * 2 if dim else max(size, 2) + 1)
        yield self.resized(lambda dim, size: max(size // 2, 2) if dim else max(size, 2) + 1)


def export(model: Any, example: Example) -> Any:
    import torch
    from torch.utils import _pytree as pytree

    args, kwargs = example.traced()
    shapes = torch.export.ShapesCollection()
    for leaf, dims in zip(pytree.tree_leaves((args, kwargs)), example.dims, strict=True):
        if dims:
            shapes[leaf] = dict.fromkeys(dims, torch.export.Dim.AUTO)
    try:
        return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)
    except Exception as error:
        hint = "\n  set use_cache=False in the model's config" if "Cache" in str(error) else ""
        fail(f"torch.export cannot trace the model: {gist(error)}{hint}", REFUSED)


def weights_of(model: Any) -> dict[str, Any]:
    parameters = model.named_parameters(remove_duplicate=False)
    return dict([*parameters, *model.named_buffers(remove_duplicate=False)])


def results_of(run: Any, model: Any, call: tuple[Any, Any]) -> dict[str, Any]:
    """The outputs of `run`, which has the model's weights, what it writes to them, and in training
    mode the gradients. It works under one seed, and leaves the weights as they were."""
    import torch
    from torch.utils import _pytree as pytree

    before = {name: (tensor, tensor.detach().clone()) for name, tensor in weights_of(model).items()}
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, call)
    torch.manual_seed(0)
    try:
        with torch.set_grad_enabled(model.training):
            outputs = list(filter(torch.is_tensor, pytree.tree_leaves(run(*args, **kwargs))))
        results = {f"output {i}": output.detach().clone() for i, output in enumerate(outputs)}
        for name, tensor in weights_of(run).items():
            if name in before and not torch.equal(
                tensor.nan_to_num(), before[name][1].nan_to_num()
            ):
                results[f"the update of {name}"] = tensor.detach().clone()
        if roots := [output for output in outputs if output.requires_grad and trained]:
            directions = [torch.rand_like(root) for root in roots]
            gradients = torch.autograd.grad(
                roots, list(trained.values()), directions, materialize_grads=True
            )
            for name, gradient in zip(trained, gradients, strict=True):
                results[f"the gradient of {name}"] = gradient.to_dense()
        return results
    finally:
        for name, (tensor, value) in before.items():
            tensor.detach().copy_(value)
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, tensor)


def first_difference(actual: dict[str, Any], expected: dict[str, Any]) -> str | None:
    def length(tensor: Any) -> float:
        return float(tensor.double().nan_to_num(0, 0, 0).norm())

    # A gradient that should be 0 is rounding noise, so each is judged beside the largest too.
    gradients = [length(tensor) for name, tensor in expected.items() if "gradient" in name]
    for name, theirs in expected.items():
        ours = actual.get(name)
        if ours is None or ours.shape != theirs.shape:
            return name
        scale = length(theirs) + (max(gradients) / 100 if "gradient" in name else 0)
        tolerance = 5e-2 if theirs.element_size() == 2 else 2e-3
        if length(ours.double() - theirs.double()) > tolerance * scale:
            return name
    return None


def check(program: Any, model: Any, example: Example) -> None:
    """Tracing can freeze a size, or drop a hand-written backward pass, without a word."""
    for call in example.others():
        try:
            expected = results_of(model, model, call)
        except Exception as error:
            complaint = f"the model itself fails at other sizes: {gist(error)}"
            continue
        try:
            difference = first_difference(results_of(program.module(), model, call), expected)
        except Exception as error:
            hint = "tracing freezes len() and int() of a size, and any size that shrinks to 1"
            fail(f"the export is not the model at other sizes: {gist(error)}\n  {hint}", REFUSED)
        if difference is None:
            return
        hint = "tracing freezes Python's numbers, and drops hooks and custom backward passes"
        if difference.startswith("the update"):
            hint = "tracing drops an assignment to a buffer or to .data; write it with copy_()"
        fail(f"the export is not the model: {difference} differs\n  {hint}", REFUSED)
    fail(complaint, REFUSED)


def frozen_parts(module: Any, path: str = "") -> Iterator[str]:
    """Those that were put in eval mode on purpose. A part that is in it and has weights to train,
    as from_pretrained leaves one, is not, unless it is a single layer."""
    for name, part in module.named_children() if module.training else ():
        is_frozen = not any(parameter.requires_grad for parameter in part.parameters())
        if not part.training and (is_frozen or not list(part.children())):
            yield path + name
        yield from frozen_parts(part, f"{path}{name}.")


@contextlib.contextmanager
def locked(folder: Path, waits: bool = True) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # NFS cannot lock a folder. A writer there goes without, and nothing is swept.
        with contextlib.suppress(*([OSError] if waits else [])):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A hidden folder. Its lock tells it from one that a killed export left, which goes."""
    prefix = ".ckpt-export-"
    with contextlib.ExitStack() as stack:
        with locked(parent):
            for left in parent.glob(prefix + "*"):
                with contextlib.suppress(OSError), locked(left, waits=False):
                    shutil.rmtree(left)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(None, prefix, parent)))
            stack.enter_context(locked(folder))
        yield folder


def check_absent(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists():
            fail(f"{path}: exists; -f replaces it")


def publish(folder: Path, paths: list[Path], replaces: bool) -> None:
    """Under a lock, so that the pair does not come from two exports."""
    for path in paths:
        with open(folder / path.name, "rb") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, folder / path.name)
    with locked(folder.parent) as parent:
        check_absent([] if replaces else paths)
        for path in paths:
            (folder / path.name).replace(path)
        os.fsync(parent)


def main() -> None:
    options = parse_arguments()
    output: Path = options.output
    outputs = {True: output, False: output.with_suffix(".eval.pt2")}
    if output.suffix != ".pt2" or not output.parent.is_dir():
        fail(f"{output}: it must be NAME.pt2, in a folder that exists")
    check_absent([] if options.force else outputs.values())
    try:
        import torch
    except ImportError as error:
        fail(f"{sys.executable} has no PyTorch ({error}); activate the model's environment")

    torch.manual_seed(options.seed)
    made = call_factory(options.factory, options.arguments)
    model, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(model, torch.nn.Module):
        fail(f"{options.factory}: it gave a {type(model).__name__}, not a torch.nn.Module")
    if options.input:
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)
        inputs = torch.randn(2, *options.input, dtype=dtype)
    if inputs is None:
        fail(
            f"{options.factory}: it gave no example inputs; return (model, inputs), or use --input"
        )
    example = Example(model, inputs, options.dynamic)

    frozen = list(frozen_parts(model))
    if frozen:
        print(f"staying in eval mode: {', '.join(frozen)}", file=sys.stderr)

    try:
        with staging(output.parent) as folder:
            for training, path in outputs.items():
                model.train(training)
                for name in frozen:
                    model.get_submodule(name).eval()
                program = export(model, example)
                check(program, model, example)
                # PyTorch's own writer aborts the process when a disk is full.
                archive = io.BytesIO()
                torch.export.save(program, archive)
                (folder / path.name).write_bytes(archive.getbuffer())
            publish(folder, list(outputs.values()), options.force)
    except OSError as error:
        fail(f"{output}: cannot write: {error.strerror}")
    print(f"wrote {outputs[True]} and {outputs[False]}", file=sys.stderr)


if __name__ == "__main__":
    main()
