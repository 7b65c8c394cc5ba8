"""What sm_100 adds: tensor memory, the tcgen05 instructions and Cluster Launch Control."""

from . import allocation, launch_control, mma, pipe, transfer  # noqa: F401
