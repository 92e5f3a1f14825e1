"""The two kinds of policy, and how either is saved."""

from tiercel.array_types import StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.policy.network_policy import NetworkPolicy
from tiercel.policy.rule_list import RuleList
from tiercel.state_dict import add_prefix, select_prefix

Policy = RuleList | NetworkPolicy


def get_policy_state(prefix: str, policy: Policy | None) -> StateDict:
    if policy is None:
        return {}
    kind = "rules" if isinstance(policy, RuleList) else "network"
    return add_prefix(f"{prefix}.{kind}", policy.get_state())


def read_policy(
    prefix: str, state: StateDict, feature_count: int, actions: ActionEncoder
) -> Policy | None:
    """Invert `get_policy_state`."""
    if network := select_prefix(f"{prefix}.network", state):
        return NetworkPolicy.from_state(network, feature_count, actions, f"{prefix}.network")
    rules = select_prefix(f"{prefix}.rules", state)
    return RuleList.from_state(rules, feature_count, actions, f"{prefix}.rules")
