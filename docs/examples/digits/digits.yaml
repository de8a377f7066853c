task: classification
model: {program: model.pt2, eval_program: model.eval.pt2}
data: {train: train, val: val, batch_size: 32}
optimizer: {name: adamw, lr: 3.0e-3}
schedule: {name: cosine, warmup_steps: 20}
train: {epochs: 5, ema_decay: 0.9}
