"""A linear layer that scores faster on a CPU."""

import torch
from torch import Tensor, nn

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)
# oneDNN rearranges the weights in every call, which does not pay for so few.
FEW_TOKENS = 32


class Linear(nn.Linear):
    """torch gives float32 products to MKL, which takes twice oneDNN's time on AMD's processors."""

    def forward(self, input: Tensor) -> Tensor:
        is_plain = not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        suits = HAS_ONEDNN and input.is_cpu and is_plain and not torch.is_autocast_enabled("cpu")
        if suits and input.numel() > FEW_TOKENS * self.in_features:
            product: Tensor = torch.ops.mkldnn._linear_pointwise(
                input, self.weight, self.bias, "none", [], ""
            )
            return product
        return super().forward(input)


def speed_up(model: nn.Module) -> None:
    """For a model of transformers. Its weights keep their names."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
