"""Who is who: flows in, machines out. It knows no model."""

from trafficfsl.network.machines import COLUMNS, ENDS, Network, endpoints_of

__all__ = ["COLUMNS", "ENDS", "Network", "endpoints_of"]
