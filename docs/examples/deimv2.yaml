# DEIMv2-S, from deimv2.py. Paths are relative to this file.
task: detection
model:
  program: deimv2.pt2
  eval_program: deimv2.eval.pt2
  # For classes other than the checkpoint's.
  reinit: ["decoder.*score_head.*", "decoder.denoising_class_embed.*"]
data:
  train: {images: data/train, annotations: data/train.json}
  val: {images: data/val, annotations: data/val.json}
  batch_size: 8
  image_size: 640
  scales: [480, 544, 608, 640, 640, 640, 672, 736, 800]
  crop_scale: [0.3, 1]
  crop_ratio: [0.5, 2]
  flip: true
loss:
  name: matchability
optimizer:
  lr: 5.0e-4
  weight_decay: 1.0e-4
  groups:
    - {match: ["backbone.dinov3.*norm*", "backbone.dinov3.*bias"], lr: 2.5e-5, weight_decay: 0}
    - {match: "backbone.dinov3.*", lr: 2.5e-5}
    - {match: ["*coder.*norm*", "*coder.*bias", "backbone.sta.*bias"], weight_decay: 0}
schedule: {name: cosine, warmup_steps: 2000, min_lr_ratio: 0.5}
train:
  epochs: 72
  clip_norm: 0.1
  ema_decay: 0.9999
  ema_warmup_steps: 1000
  save_every_steps: 1000
predictions:
  draw: 8
