"""What detection is held to: pycocotools, and the losses written plainly from their papers."""

import contextlib
import io

import torch
import torch.nn.functional as F
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_convert, box_iou, generalized_box_iou, sigmoid_focal_loss

FIGURES = "AP AP50 AP75 APs APm APl AR1 AR10 AR100 ARs ARm ARl".split()
SHARED = dict(l1_weight=5.0, giou_weight=2.0, l1_cost=5.0, giou_cost=2.0, no_object_weight=0.1)
DEFAULTS = {
    "softmax": dict(SHARED, class_weight=1.0, class_cost=1.0, alpha=0.0, gamma=0.0),
    "focal": dict(SHARED, class_weight=2.0, class_cost=2.0, alpha=0.25, gamma=2.0),
    "varifocal": dict(SHARED, class_weight=1.0, class_cost=2.0, alpha=0.75, gamma=2.0),
    "matchability": dict(SHARED, class_weight=1.0, class_cost=2.0, alpha=1.0, gamma=1.5),
}
CLASS_TERMS = dict(zip(DEFAULTS, ["loss_ce", "loss_focal", "loss_vfl", "loss_mal"], strict=True))


def pycocotools_figures(annotations, predictions):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(annotations))
        evaluation = COCOeval(truth, truth.loadRes(str(predictions)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats)


def corners(boxes):
    return box_convert(boxes, "cxcywh", "xyxy")


@torch.no_grad()
def match(logits, boxes, labels, truth, name, numbers):
    if name == "softmax":
        class_cost = -logits.softmax(-1)[:, labels]
    else:
        p = logits.sigmoid()[:, labels]
        class_cost = 0.75 * p**2 * (1 - p + 1e-8).log() - 0.25 * (1 - p) ** 2 * (p + 1e-8).log()
    cost = (
        numbers["class_cost"] * class_cost
        + numbers["l1_cost"] * torch.cdist(boxes, truth, p=1)
        - numbers["giou_cost"] * generalized_box_iou(corners(boxes), corners(truth))
    )
    return [torch.as_tensor(side, device=cost.device) for side in linear_sum_assignment(cost.cpu())]


def class_loss(logits, hot, quality, objects, name, numbers):
    """`hot` marks the class of each matched query, and `quality` has its IoU there."""
    alpha, gamma = numbers["alpha"], numbers["gamma"]
    if name == "softmax":
        weights = torch.ones_like(logits[0, 0])
        weights[-1] = numbers["no_object_weight"]
        labels = torch.where(hot.any(-1), hot.argmax(-1), len(weights) - 1)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), weights)
    if name == "focal":
        return sigmoid_focal_loss(logits, hot, alpha, gamma, "sum") / objects
    truth, positive = (quality, quality) if name == "varifocal" else (quality**gamma, hot)
    weights = positive + (1 - hot) * alpha * logits.detach().sigmoid() ** gamma
    return F.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum") / objects


def set_loss(logits, boxes, targets, name, numbers=None):
    """One head's weighted terms. `targets` has the labels and the boxes of each image."""
    numbers = numbers or DEFAULTS[name]
    objects = max(1, sum(len(labels) for labels, _ in targets))
    hot, quality = torch.zeros_like(logits), torch.zeros_like(logits)
    l1 = giou = 0
    for image, (labels, truth) in enumerate(targets):
        queries, chosen = match(logits[image], boxes[image], labels, truth, name, numbers)
        found, wanted = boxes[image, queries], truth[chosen]
        l1 = l1 + (found - wanted).abs().sum()
        giou = giou + (1 - generalized_box_iou(corners(found), corners(wanted)).diag()).sum()
        hot[image, queries, labels[chosen]] = 1
        iou = box_iou(corners(found.detach()), corners(wanted)).diag()
        quality[image, queries, labels[chosen]] = iou
    classes = class_loss(logits, hot, quality, objects, name, numbers)
    return {
        CLASS_TERMS[name]: numbers["class_weight"] * classes,
        "loss_bbox": numbers["l1_weight"] * l1 / objects,
        "loss_giou": numbers["giou_weight"] * giou / objects,
    }
