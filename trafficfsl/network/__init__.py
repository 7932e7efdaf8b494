"""Who is who: flows in, machines out. It knows no model."""

from trafficfsl.network.endpoints import COLUMNS, ENDS, endpoints_of
from trafficfsl.network.network import Network, clients_of

__all__ = ["COLUMNS", "ENDS", "Network", "clients_of", "endpoints_of"]
