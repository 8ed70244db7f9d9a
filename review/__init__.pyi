from .checking import Review as Review
from .refitting.refit import Gain as Gain
from .refitting.refit import refit as refit
from .taking import add_labels as add_labels
