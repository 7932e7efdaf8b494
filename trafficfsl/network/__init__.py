"""Who is who: flows in, machines out. It knows no model."""

from trafficfsl.network.endpoints import COLUMNS, ENDS, endpoints_of
from trafficfsl.network.network import Network

__all__ = ["COLUMNS", "ENDS", "Network", "endpoints_of"]
