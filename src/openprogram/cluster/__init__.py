"""Many machines. Temporal queues runs and notices lost workers; PostgreSQL holds all else, and says who may write."""

from openprogram.cluster.client import Cluster, keeps

__all__ = ["Cluster", "keeps"]
