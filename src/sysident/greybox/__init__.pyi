from .equations import Equations as Equations
from .fitting import fit as fit
from .physical_model import PhysicalModel as PhysicalModel
from .regressions import Regression as Regression
from .regressions import input_output as input_output
from .verdicts import Identifiability as Identifiability
from .verdicts import identifiability as identifiability
from .weak_form import regression as regression
