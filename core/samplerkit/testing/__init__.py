from samplerkit.testing.step import check_step

__all__ = ["check_step"]
