"""The subset of ML-Agents' protobuf schema that .demo files and the communicator need.

It is declared here because mlagents-envs, which publishes it, pins old versions of Python and of
its dependencies. Field numbers are upstream's.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Message name -> field name -> (field number, type). A type in a list is a repeated field. A map is
# declared as its wire format: a repeated message with a key and a value.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "ActionSpec": {"continuous_count": (1, "int32"), "branch_sizes": (3, ["int32"])},
    "BrainParameters": {
        "deprecated_action_sizes": (3, ["int32"]),
        "deprecated_is_continuous": (6, "int32"),
        "behavior_name": (7, "string"),
        "action_spec": (9, "ActionSpec"),
    },
    "FloatData": {"data": (1, ["float"])},
    "Observation": {
        "shape": (1, ["int32"]),
        "compression_type": (2, "int32"),
        "float_data": (4, "FloatData"),
        "name": (8, "string"),
    },
    "AgentInfo": {
        "reward": (7, "float"),
        "done": (8, "bool"),  # Also set whenever max_step_reached is.
        "max_step_reached": (9, "bool"),
        "agent_id": (10, "int32"),
        "action_mask": (11, ["bool"]),  # True means forbidden.
        "observations": (13, ["Observation"]),
        "group_reward": (15, "float"),
    },
    "AgentAction": {
        "deprecated_values": (1, ["float"]),
        "continuous": (6, ["float"]),
        "discrete": (7, ["int32"]),
    },
    # Only in .demo files.
    "Metadata": {"api_version": (1, "int32"), "record_count": (3, "int32")},
    "Record": {"agent_info": (1, "AgentInfo"), "action": (2, "AgentAction")},
    # Only in the communicator.
    "AgentInfoList": {"infos": (1, ["AgentInfo"])},
    "AgentInfoEntry": {"key": (1, "string"), "value": (2, "AgentInfoList")},
    "AgentActionList": {"actions": (1, ["AgentAction"])},
    "AgentActionEntry": {"key": (1, "string"), "value": (2, "AgentActionList")},
    "Capabilities": {
        "base": (1, "bool"),
        "concatenated_png": (2, "bool"),
        "channel_mapping": (3, "bool"),
        "hybrid_actions": (4, "bool"),
        "variable_length_observations": (6, "bool"),
        "groups": (7, "bool"),
    },
    "InitializationOutput": {
        "communication_version": (2, "string"),
        "brain_parameters": (5, ["BrainParameters"]),
    },
    "InitializationInput": {
        "seed": (1, "int32"),
        "communication_version": (2, "string"),
        "package_version": (3, "string"),
        "capabilities": (4, "Capabilities"),
        "area_count": (5, "int32"),
    },
    "StepOutput": {"agent_infos": (2, ["AgentInfoEntry"])},
    "StepInput": {
        "agent_actions": (1, ["AgentActionEntry"]),
        "command": (4, "int32"),
        "side_channel": (5, "bytes"),
    },
    "UnityOutput": {"step": (1, "StepOutput"), "initialization": (2, "InitializationOutput")},
    "UnityInput": {"step": (1, "StepInput"), "initialization": (2, "InitializationInput")},
    "Header": {"status": (1, "int32")},
    "UnityMessage": {
        "header": (1, "Header"),
        "output": (2, "UnityOutput"),
        "input": (3, "UnityInput"),
    },
}


def _build_message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="ml_agents.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for field_name, (field_number, field_type) in fields.items():
            field = message.field.add(name=field_name, number=field_number, label="LABEL_OPTIONAL")
            if isinstance(field_type, list):
                field.label, field_type = field.LABEL_REPEATED, field_type[0]
            if field_type in _MESSAGES:
                field.type_name = field_type
            else:
                field.type = getattr(field, f"TYPE_{field_type.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_MESSAGE_CLASSES = _build_message_classes()

Metadata = _MESSAGE_CLASSES["Metadata"]
BrainParameters = _MESSAGE_CLASSES["BrainParameters"]
Record = _MESSAGE_CLASSES["Record"]
UnityMessage = _MESSAGE_CLASSES["UnityMessage"]
