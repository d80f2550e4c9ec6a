"""What to write in place of the parts of torch.nn that are not here."""

_LOSSES = {
    "MSELoss": "mse_loss",
    "L1Loss": "l1_loss",
    "HuberLoss": "huber_loss",
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "cross_entropy",
    "NLLLoss": "nll_loss",
}
_LAYERS = {
    "conv{}d": "Conv{}d",
    "conv_transpose{}d": "ConvTranspose{}d",
    "max_pool{}d": "MaxPool{}d",
    "avg_pool{}d": "AvgPool{}d",
    "adaptive_avg_pool{}d": "AdaptiveAvgPool{}d",
}

NAMES = {
    "functional": "nn itself, which holds the functions",
    **{loss: f"the function nn.{function}" for loss, function in _LOSSES.items()},
    **{
        function.format(rank): f"the layer nn.{layer.format(rank)}"
        for function, layer in _LAYERS.items()
        for rank in (1, 2, 3)
    },
    "layer_norm": "nn.LayerNorm(shape, elementwise_affine=False)(x) * weight + bias",
    "batch_norm": "the layer nn.BatchNorm1d or nn.BatchNorm2d",
    "group_norm": "the layer nn.GroupNorm",
    "embedding": "weight[indices]",
    "smooth_l1_loss": "nn.huber_loss(output, target, delta=beta) / beta",
    "logsigmoid": "-nn.softplus(-x)",
    "one_hot": "labels[..., None] == np.arange(classes)",
    "normalize": "x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)",
    "pad": "np.pad, which takes a pair of widths for every axis, from the first axis on",
    **dict.fromkeys(
        ["Upsample", "interpolate"],
        "x.repeat(2, -1).repeat(2, -2), for the nearest at twice the size",
    ),
    **dict.fromkeys(
        ["Dropout2d", "dropout2d"], "x * dropout(np.ones((*x.shape[:2], 1, 1))), with an nn.Dropout"
    ),
    "ParameterList": "a list",
    "ParameterDict": "a dict",
    "TransformerEncoder": "an nn.ModuleList of nn.TransformerEncoderLayer, named `layers`",
}
MODULE_METHODS = {
    "register_buffer": "an attribute that holds a Tensor, as in self.mask = tb.Tensor(array)",
    "register_parameter": "an attribute that holds an nn.Parameter",
    "add_module": "setattr(self, name, module)",
    **dict.fromkeys(["cpu", "cuda"], "the module as it is"),
    "to": "the module as it is, or float() or double() for a dtype",
    "children": "modules(), which also lists this one and those at every depth",
    "named_children": "named_modules(), which also lists this one and those at every depth",
    **dict.fromkeys(["buffers", "named_buffers"], "state_dict(), which also has the parameters"),
}
