# DETR, from detr.py. Paths are relative to this file.
task: detection
model:
  program: detr.pt2
  eval_program: detr.eval.pt2
data:
  train: {images: data/train, annotations: data/train.json}
  val: {images: data/val, annotations: data/val.json}
  batch_size: 4
  image_size: 800
  max_size: 1333
  scales: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
  crop_scale: [0.4, 1]
  flip: true
optimizer:
  lr: 1.0e-4
  weight_decay: 1.0e-4
  groups: [{match: "model.backbone.*", lr: 1.0e-5}]
schedule: {name: step, step_size: 40}
train: {epochs: 50, clip_norm: 0.1}
