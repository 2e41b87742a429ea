"""Records what PyTorch's optimizers and schedules do: python record.py > optim/pytorch.txt

Each line is a case's name and one number per step. The Rust tests run the same cases under the same names.
"""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, optim
from torch.optim import lr_scheduler as schedules
from torch.optim import swa_utils

STEPS = 24
Optimizer = Callable[[list[Tensor]], optim.Optimizer]
Schedule = Callable[[optim.Optimizer], schedules.LRScheduler]

OPTIMIZERS: dict[str, Optimizer] = {
    "sgd": partial(optim.SGD, lr=0.05, weight_decay=0.1),
    "sgd_damped": partial(optim.SGD, lr=0.05, momentum=0.9, dampening=0.5),
    "sgd_nesterov": partial(optim.SGD, lr=0.001, momentum=0.8, nesterov=True, maximize=True),
    "adam": partial(optim.Adam, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "adam_amsgrad": partial(optim.Adam, lr=0.05, betas=(0.8, 0.5), amsgrad=True, maximize=True),
    "adamw": partial(optim.AdamW, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "adamw_defaults": partial(optim.AdamW, lr=0.05),
    "nadam": partial(optim.NAdam, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1, momentum_decay=0.1),
    "nadam_decoupled": partial(optim.NAdam, lr=0.05, weight_decay=0.1, decoupled_weight_decay=True, maximize=True),
    "radam": partial(optim.RAdam, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "radam_decoupled": partial(optim.RAdam, lr=0.05, weight_decay=0.1, decoupled_weight_decay=True),
    "adamax": partial(optim.Adamax, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "rmsprop": partial(optim.RMSprop, lr=0.01, weight_decay=0.1),
    "rmsprop_centered": partial(optim.RMSprop, lr=0.01, alpha=0.9, eps=1e-3, momentum=0.5, centered=True),
    "adagrad": partial(optim.Adagrad, lr=0.1, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5),
    "adadelta": partial(optim.Adadelta, lr=0.9, rho=0.8, eps=1e-3, weight_decay=0.1),
    "adafactor": partial(optim.Adafactor, lr=0.3, beta2_decay=-0.6, eps=(0.1, 0.9), d=1.1, weight_decay=0.1),
    "asgd": partial(optim.ASGD, lr=0.05, lambd=0.1, alpha=0.5, t0=5, weight_decay=0.1),
    "rprop": partial(optim.Rprop, lr=0.05, etas=(0.4, 1.3), step_sizes=(0.01, 0.1)),
    "muon": lambda params: optim.Muon(params[:1], lr=0.02, momentum=0.8),
    "muon_plain": lambda params: optim.Muon(params[:1], lr=0.02, nesterov=False, adjust_lr_fn="match_rms_adamw"),
    "groups": lambda params: optim.AdamW(
        [{"params": params[:1]}, {"params": params[1:], "lr": 0.01, "weight_decay": 0.0}], lr=0.05, betas=(0.8, 0.9)
    ),
    "lbfgs": partial(optim.LBFGS, lr=0.1, max_iter=3, max_eval=4, history_size=2),
    # With more moves to a step, PyTorch's own values change by 1e-2 when the start changes by 1e-15.
    "lbfgs_wolfe": partial(optim.LBFGS, lr=5.0, max_iter=2, max_eval=9, history_size=3, line_search_fn="strong_wolfe"),
}

SCHEDULES: dict[str, Schedule] = {
    "step": partial(schedules.StepLR, step_size=5, gamma=0.5),
    "multi_step": partial(schedules.MultiStepLR, milestones=[3, 9, 9], gamma=0.5),
    "exponential": partial(schedules.ExponentialLR, gamma=0.9),
    "linear": partial(schedules.LinearLR, start_factor=0.2, end_factor=0.8, total_iters=7),
    "polynomial": partial(schedules.PolynomialLR, total_iters=15, power=1.5),
    "cosine": partial(schedules.CosineAnnealingLR, T_max=7, eta_min=0.01),
    "warm_restarts": partial(schedules.CosineAnnealingWarmRestarts, T_0=3, T_mult=2, eta_min=0.01),
    "one_cycle": partial(schedules.OneCycleLR, max_lr=0.5, total_steps=STEPS),
    "three_phase": partial(
        schedules.OneCycleLR, max_lr=0.5, total_steps=STEPS, pct_start=0.2, anneal_strategy="linear", three_phase=True
    ),
    "cyclic": partial(
        schedules.CyclicLR, base_lr=0.1, max_lr=0.5, step_size_up=3, step_size_down=5, mode="triangular2"
    ),
    "exp_range": partial(schedules.CyclicLR, base_lr=0.1, max_lr=0.5, step_size_up=4, mode="exp_range", gamma=0.9),
    "lambda": partial(schedules.LambdaLR, lr_lambda=lambda step: 1 / (step + 1)),
    "swa": partial(swa_utils.SWALR, swa_lr=0.02, anneal_epochs=9),
    "sequential": lambda o: schedules.SequentialLR(
        o, [schedules.ConstantLR(o, 0.5, 4), schedules.CosineAnnealingLR(o, 12)], milestones=[4]
    ),
    "chained": lambda o: schedules.ChainedScheduler(
        [schedules.LinearLR(o, 0.2, 1.0, 5), schedules.ExponentialLR(o, 0.9)]
    ),
}

GROUP_SCHEDULES: dict[str, Schedule] = {
    **{name: SCHEDULES[name] for name in ("step", "linear", "polynomial", "cosine", "warm_restarts", "lambda", "swa")},
    **{name: SCHEDULES[name] for name in ("multi_step", "sequential", "chained")},
    "one_cycle": partial(schedules.OneCycleLR, max_lr=[0.5, 0.15], total_steps=STEPS),
    "cyclic": partial(schedules.CyclicLR, base_lr=[0.1, 0.03], max_lr=[0.5, 0.15], step_size_up=3),
    "plateau": partial(schedules.ReduceLROnPlateau, factor=0.5, patience=2, min_lr=0.01),
}


def parameters() -> list[Tensor]:
    return [
        torch.tensor(values, requires_grad=True) for values in ([[0.5, -1.0], [1.5, 0.25], [-0.75, 2.0]], [1.0, -0.5])
    ]


def loss(params: list[Tensor], step: int) -> Tensor:
    return torch.stack([((1.5 * p + 0.4 * step).sin() + 0.1 * p**4).sum() for p in params]).sum()


def checksum(tensors: Iterable[Tensor]) -> float:
    return sum(place * value for place, value in enumerate(torch.cat([t.flatten() for t in tensors]).tolist(), 1))


def train(make: Optimizer, before_step: Callable[[list[Tensor]], object] = id) -> Iterable[list[Tensor]]:
    params = parameters()
    optimizer = make(params)
    for step in range(STEPS):

        def closure(step: int = step) -> float:
            for param in params:
                param.grad = None
            value = loss(params, step)
            value.backward()
            before_step(params)
            return value.item()

        optimizer.step(closure)
        yield params


def follow(make: Schedule, key: str) -> Iterable[float]:
    optimizer = optim.SGD(parameters(), lr=0.1, momentum=0.9)
    schedule = make(optimizer)
    for _ in range(STEPS):
        yield optimizer.param_groups[0][key]
        optimizer.step()
        schedule.step()


def follow_in_groups(make: Schedule) -> Iterable[float]:
    """The rates of a second group, which starts at 0.03 beside the first one's 0.1."""
    first, second = parameters()
    optimizer = optim.SGD([{"params": [first]}, {"params": [second], "lr": 0.03}], lr=0.1, momentum=0.9)
    schedule = make(optimizer)
    for step in range(STEPS):
        yield optimizer.param_groups[1]["lr"]
        optimizer.step()
        if isinstance(schedule, schedules.ReduceLROnPlateau):
            schedule.step(step)
        else:
            schedule.step()


def switch_momentum(make: Optimizer) -> Iterable[float]:
    """Trains with a momentum of 0 in the first two of every five steps."""
    params = parameters()
    optimizer = make(params)
    for step in range(STEPS):
        optimizer.param_groups[0]["momentum"] = 0.0 if step % 5 < 2 else 0.8
        if "alpha" in optimizer.defaults and step > 0:
            # RMSprop makes its velocity only at its first step.
            for param in params:
                optimizer.state[param].setdefault("momentum_buffer", torch.zeros_like(param))
        optimizer.zero_grad()
        loss(params, step).backward()
        optimizer.step()
        yield checksum(params)


def plateau(**options: object) -> Iterable[float]:
    optimizer = optim.SGD(parameters(), lr=0.1)
    schedule = schedules.ReduceLROnPlateau(optimizer, **options)
    for step in range(STEPS):
        schedule.step(2 + step * 7 % 5 * 0.1 - step * 0.01)
        yield optimizer.param_groups[0]["lr"]


def average(**options: object) -> Iterable[float]:
    averaged = swa_utils.AveragedModel(torch.nn.ParameterList(parameters()), **options)
    for params in train(OPTIMIZERS["sgd"]):
        averaged.update_parameters(torch.nn.ParameterList(params))
        yield checksum(averaged.parameters())


def show(name: str, values: Iterable[float]) -> None:
    print(name, *(f"{value:.11g}" for value in values))


def main() -> None:
    torch.set_default_dtype(torch.float64)
    print("# PyTorch", torch.__version__)
    for name, optimizer in OPTIMIZERS.items():
        show(name, map(checksum, train(optimizer)))
    for name, schedule in SCHEDULES.items():
        show(name, follow(schedule, "lr"))
    for name in ("one_cycle", "three_phase", "cyclic"):
        show(f"{name}_momentum", follow(SCHEDULES[name], "momentum"))
    show("plateau", plateau(factor=0.5, patience=1, threshold=0.03, cooldown=2, min_lr=0.01))
    show("plateau_max", plateau(mode="max", factor=0.5, patience=2, threshold=0.1, threshold_mode="abs", eps=0.01))
    show("average", average())
    show("average_exponential", average(multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.8)))
    clips = {
        "clip_norm": partial(torch.nn.utils.clip_grad_norm_, max_norm=3.0),
        "clip_max_norm": lambda params: torch.nn.utils.clip_grad_norm_(params[:1], 1.5, norm_type=float("inf")),
        "clip_value": partial(torch.nn.utils.clip_grad_value_, clip_value=0.7),
    }
    for name, clip in clips.items():
        show(name, map(checksum, train(OPTIMIZERS["sgd"], clip)))
    for name, schedule in GROUP_SCHEDULES.items():
        show(f"group_{name}", follow_in_groups(schedule))
    show("sgd_switched", switch_momentum(partial(optim.SGD, lr=0.05, dampening=0.5)))
    show("rmsprop_switched", switch_momentum(partial(optim.RMSprop, lr=0.01)))


if __name__ == "__main__":
    main()
