"""Import this to apply every patch that fits, less any that SAMPLERKIT_PATCHES takes away."""

from samplerkit_patches.control import apply
from samplerkit_patches.environment import requested

apply("all", *requested())
