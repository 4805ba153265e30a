"""Every folding method, by its short name."""

from .methods.dcov import FoldedDCOV
from .methods.dr import FoldedDR
from .methods.felad import FELAD
from .methods.flad import FLAD
from .methods.mave import FoldedMAVE
from .methods.save import FoldedSAVE
from .methods.sir import FoldedSIR
from .model import FoldingModel

METHODS: dict[str, type[FoldingModel]] = {
    "flad": FLAD,
    "felad": FELAD,
    "sir": FoldedSIR,
    "save": FoldedSAVE,
    "dr": FoldedDR,
    "dcov": FoldedDCOV,
    "mave": FoldedMAVE,
}
