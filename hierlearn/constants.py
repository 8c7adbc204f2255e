"""Mathematical constants that several layers share."""

import math

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
