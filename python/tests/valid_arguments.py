"""Calls that succeed, for the bindings whose arguments must fit each other too closely to be found by chance."""

import tapegrad as tg


def upsampled(dims, **options):
    sizes = {"output_size": [4] * dims, "input_size": [1, 2] + [2] * dims}
    return [{"grad_output": tg.ones(1, 2, *[4] * dims), **sizes, **options}]


PIVOTS = tg.tensor([1, 2], dtype=tg.int32)
VALID = {
    "affine_grid": [{"theta": tg.ones(1, 2, 3), "size": [1, 1, 2, 2]}],
    "cross": [{"input": tg.ones(2, 3), "other": tg.ones(2, 3)}],
    "ctc_loss": [
        {"log_probs": tg.zeros(3, 1, 2), "targets": tg.tensor([[1]]), "input_lengths": [3], "target_lengths": [1]}
    ],
    "istft": [{"input": tg.ones(3, 3, dtype=tg.complex64), "n_fft": 4}],
    "lu_solve": [
        {"input": tg.ones(2, 1), "LU_data": tg.eye(2), "LU_pivots": PIVOTS},
        {"LU": tg.eye(2), "pivots": PIVOTS, "B": tg.ones(2, 1)},
    ],
    "unfold_backward": [{"grad_in": tg.ones(2, 2), "input_sizes": [3], "dim": 0, "size": 2, "step": 1}],
    "upsample_nearest1d_backward": upsampled(1),
    "upsample_nearest2d_backward": upsampled(2),
    "upsample_nearest3d_backward": upsampled(3),
    "upsample_linear1d_backward": upsampled(1, align_corners=False),
    "upsample_bilinear2d_backward": upsampled(2, align_corners=False),
    "upsample_bicubic2d_backward": upsampled(2, align_corners=False),
    "upsample_trilinear3d_backward": upsampled(3, align_corners=False),
}
