"""The public agent object. Each module adds one group of methods to the class of the one before.

The order is base, interaction, rule_access, persistence and agent.
"""

from tiercel.agent.agent import Agent, load
from tiercel.agent.rule_access import NETWORK_HEADING

__all__ = ["NETWORK_HEADING", "Agent", "load"]
