// Loads weights that Python saved, runs the model, and saves what Python can load.

#include <ckpt/error.h>
#include <ckpt/text.h>
#include <ckpt/torch.h>
#include <torch/nn/modules.h>

#include <iostream>

namespace nn = torch::nn;

struct Net : nn::Module {
  nn::Sequential backbone{nn::Conv2d(nn::Conv2dOptions(3, 4, 3).bias(false)), nn::BatchNorm2d(4),
                          nn::ReLU(), nn::Conv2d(4, 6, 1)};
  nn::Linear head{6, 3};

  Net() {
    register_module("backbone", backbone);
    register_module("head", head);
  }
  at::Tensor forward(const at::Tensor& x) { return head(backbone->forward(x).mean({2, 3})); }
};

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: predict CKPT OUT\n";
    return 2;
  }
  try {
    Net net;
    ckpt::load(net, argv[1]);
    net.eval();
    ckpt::StateDict state = ckpt::state_dict(net);
    state.insert("logits", net.forward(torch::ones({1, 3, 6, 6})));
    ckpt::save(state, argv[2]);
  } catch (const ckpt::Error& error) {
    std::cerr << ckpt::printable(error.what()) << '\n';
    return 1;
  }
}
