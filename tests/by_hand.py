"""What a test needs to repeat a cross-validation by hand."""

import numpy as np

from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.plan import Plan
from logit_sql.design.folds import deal


def folds_of(fit, n_folds=5):
    """Each row's fold, in a frame without gaps whose rows are not counts."""
    with fit._analysis() as analysis:
        folds = analysis.run(deal(analysis.units(), analysis.groups.code, n_folds))
        kernel = Kernel(Plan(analysis.rows.coding, outputs=[folds.number]))
        return np.concatenate([kernel.run(block)[0] for block in analysis.rows.blocks()]).astype(int)
