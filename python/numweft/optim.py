"""Optimisers, schedules and the clipping of gradients."""

from numweft._optimizers import SGD as SGD
from numweft._optimizers import Adam as Adam
from numweft._optimizers import AdamW as AdamW
from numweft._optimizers import Optimizer as Optimizer
from numweft._optimizers import clip_by_global_norm as clip_by_global_norm
from numweft._optimizers import clip_grad_norm as clip_grad_norm
from numweft._optimizers import warmup_cosine as warmup_cosine
