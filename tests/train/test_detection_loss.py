"""Matching and the set losses, beside scipy, transformers and plain PyTorch."""

import pytest
import torch
import transformers
from detection_ops import ops
from detection_oracles import DEFAULTS, set_loss
from scipy.optimize import linear_sum_assignment
from transformers.loss.loss_for_object_detection import ForObjectDetectionLoss

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()


def random_boxes(*shape):
    return torch.cat([0.2 + 0.6 * torch.rand(*shape, 2), 0.02 + 0.4 * torch.rand(*shape, 2)], -1)


def random_targets(counts, classes, device="cpu"):
    return [(torch.randint(classes, (n,)).to(device), random_boxes(n).to(device)) for n in counts]


def random_head(images, queries, width, device="cpu"):
    logits = 3 * torch.randn(images, queries, width)
    return [t.to(device).requires_grad_() for t in (logits, random_boxes(images, queries))]


def our_loss(heads, targets, name, numbers=None):
    labels, boxes = (torch.cat(part).cpu() for part in zip(*targets, strict=True))
    counts = [len(labels) for labels, _ in targets]
    all_logits, all_boxes = zip(*heads, strict=True)
    return ops.loss(all_logits, all_boxes, boxes, labels, counts, name, numbers or DEFAULTS[name])


def assert_same_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)
    gradients = [torch.autograd.grad(loss, inputs) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("levels", [None, 1, 2, 5], ids=lambda n: f"{n or 'many'} costs")
def test_assignment_is_scipys_even_among_ties(levels):
    for _ in range(300):
        shape = torch.randint(0, 40, (2,)).tolist()
        costs = torch.randint(levels, shape).float() if levels else torch.randn(shape)
        expected = zip(*linear_sum_assignment(costs), strict=True)
        assert sorted(map(tuple, ops.assign(costs).T.tolist())) == list(expected)


@pytest.mark.parametrize("counts", [[3, 0, 7], [0, 0], [25, 1]], ids=str)
def test_detr_loss_and_gradients_are_transformers(counts):
    config = transformers.DetrConfig(num_labels=6, auxiliary_loss=True, decoder_layers=3)
    heads = [random_head(len(counts), 20, 7) for _ in range(3)]
    targets = random_targets(counts, 6)
    logits, boxes = (torch.stack(part) for part in zip(*heads, strict=True))
    labels = [{"class_labels": labels, "boxes": boxes} for labels, boxes in targets]
    total, terms, _ = ForObjectDetectionLoss(
        logits[-1], labels, "cpu", boxes[-1], config, logits, boxes
    )
    ours = our_loss(heads, targets, "softmax")
    for name, weight in {"loss_ce": 1, "loss_bbox": 5, "loss_giou": 2}.items():
        for layer, suffix in enumerate(["_0", "_1", ""]):
            torch.testing.assert_close(ours[f"{name}_{layer}"], weight * terms[name + suffix])
    assert_same_gradients(ours["loss"], total, sum(heads, []))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", DEFAULTS)
def test_losses_follow_their_definitions(name, device):
    extra = name == "softmax"
    for trial in range(12):
        counts = torch.randint(0, 1 + 2 * trial, (1 + trial % 4,)).tolist()
        numbers = {
            key: n * (0.3 + 0.7 * torch.rand(()).item()) for key, n in DEFAULTS[name].items()
        }
        targets = random_targets(counts, 5, device)
        # Two decoder layers, more proposals than queries, and proposals that have no classes.
        shapes = [(12, 5), (30, 5), (12, 5), (12, 1)]
        heads = [random_head(len(counts), q, classes + extra, device) for q, classes in shapes]
        expected = {}
        for index, (head, (_, classes)) in enumerate(zip(heads, shapes, strict=True)):
            wanted = [(labels % classes, boxes) for labels, boxes in targets]
            for term, value in set_loss(*head, wanted, name, numbers).items():
                expected[f"{term}_{index}"] = value
        ours = our_loss(heads, targets, name, numbers)
        assert_same_gradients(ours.pop("loss"), sum(expected.values()), sum(heads, []))
        torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", DEFAULTS)
def test_autocast_leaves_the_loss_in_float32(name, dtype, device):
    head = [tensor.to(dtype) for tensor in random_head(2, 50, 9, device)]
    targets = random_targets([4, 9], 8, device)
    with torch.autocast(device, dtype):
        ours = our_loss([head], targets, name)["loss"]
    expected = set_loss(*(tensor.float() for tensor in head), targets, name)
    torch.testing.assert_close(ours, sum(expected.values()))


@pytest.mark.parametrize("name", DEFAULTS)
def test_extreme_predictions_give_finite_gradients(name):
    logits = torch.tensor([[[200.0, -200, 0], [-200, 200, 0], [-200, -200, 200]]])
    boxes = torch.tensor([[[0.5, 0.5, 0, 0], [0.2, 0.2, -0.1, 0.3], [1, 1, 1, 1]]])
    head = [logits.requires_grad_(), boxes.requires_grad_()]
    loss = our_loss([head], random_targets([3], 2), name)["loss"]
    assert all(tensor.isfinite().all() for tensor in [loss, *torch.autograd.grad(loss, head)])


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_diverged_model_shows_in_the_loss(name):
    head = [tensor * torch.nan for tensor in random_head(2, 10, 4)]
    assert our_loss([head], random_targets([2, 12], 3), name)["loss"].isnan()
