"""Several machines on one NATS store: any node takes any request, and one hosts each session.

roster   which nodes are alive
leases   which node hosts a session
host     routes a session handle's commands, to this node or another
desk     answers the commands of other nodes
remote   a turn that runs on another node
calls    carries a request and its responses; messages has their shapes

All of this only routes. Safety comes from the store's fenced append.
"""

from holodeck.cluster.host import ClusterHost

__all__ = ["ClusterHost"]
