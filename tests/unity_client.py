"""The game's side of ML-Agents' protocol.

It writes protobuf's wire format directly, so that it does not share the server's schema.
"""

import math
import struct
from collections import defaultdict

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"


def encode_varint(value):
    value, content = value % 2**64, bytearray()
    while value > 127:
        content.append(value & 127 | 128)
        value >>= 7
    return bytes([*content, value])


def encode(*fields):
    """Each field is a number and a value: an int, a float, a str or an encoded message."""
    parts = []
    for number, value in fields:
        value = value.encode() if isinstance(value, str) else value
        if isinstance(value, bytes):
            parts += [encode_varint(number << 3 | 2), encode_varint(len(value)), value]
        elif isinstance(value, float):
            parts += [encode_varint(number << 3 | 5), struct.pack("<f", value)]
        else:
            parts += [encode_varint(number << 3), encode_varint(value)]
    return b"".join(parts)


def read_varint(stream):
    value = 0
    for shift, byte in enumerate(stream):
        value |= (byte & 127) << 7 * shift
        if byte < 128:
            return value
    return None


def decode(content, *path):
    """Return the values of each field number, in the message at a path of field numbers."""
    fields, stream = defaultdict(list), iter(content)
    while (key := read_varint(stream)) is not None:
        value = read_varint(stream)
        fields[key >> 3].append(bytes(next(stream) for _ in range(value)) if key & 7 else value)
    return decode(b"".join(fields[path[0]]), *path[1:]) if path else fields


def encode_sensor(name, values, shape=None, compression=0):
    sizes = b"".join(map(encode_varint, shape or [len(values)]))
    floats = encode((1, struct.pack(f"<{len(values)}f", *values)))
    return encode((1, sizes), (2, compression), (4, floats), (8, name))


def encode_info(agent_id, sensors, reward=0, end=None, forbidden=(), group_reward=0):
    """end is None, "done" or "max_step"."""
    return encode(
        (7, float(reward)),
        (8, end is not None),
        (9, end == "max_step"),
        (10, agent_id),
        (11, bytes(forbidden)),
        *((13, sensor) for sensor in sensors),
        (15, float(group_reward)),
    )


def encode_message(output=b"", status=200):
    return encode((1, encode((1, status))), (2, output))


def encode_handshake(version="1.5.0"):
    return encode_message(encode((2, encode((1, "AcademySingleton"), (2, version)))))


def encode_step(infos, specs):
    """infos has a list, and specs a continuous count and branch sizes, for each behavior name."""
    entries = [
        (2, encode((1, name), (2, encode(*((1, info) for info in rows)))))
        for name, rows in infos.items()
    ]
    parameters = [
        (5, encode((7, name), (9, encode((1, count), (3, b"".join(map(encode_varint, sizes)))))))
        for name, (count, sizes) in specs.items()
    ]
    initialization = [(2, encode(*parameters))] if specs else []
    return encode_message(encode((1, encode(*entries)), *initialization))


def decode_actions(reply):
    """Return each behavior's pairs of continuous and discrete actions, or None at the end."""
    if decode(reply, 1)[1] != [200]:
        return None
    actions = {}
    for entry in decode(reply, 3, 1)[1]:
        rows = actions[decode(entry)[1][0].decode()] = []
        for action in map(decode, decode(entry, 2)[1]):
            continuous = [value for [value] in struct.iter_unpack("<f", b"".join(action[6]))]
            rows.append((continuous, list(b"".join(action[7]))))
    return actions


class UnityClient:
    def __init__(self, channel):
        self._call = channel.unary_unary(METHOD)
        self._sent_names = set()

    def send(self, content):
        return self._call(content, timeout=100)

    def connect(self):
        """Return the replies to the two calls of the handshake."""
        self._sent_names.clear()
        return self.send(encode_handshake()), self.send(encode_message())

    def step(self, infos, specs):
        """Like Unity, it sends an action spec once, with the behavior's first agent."""
        new = {name: specs[name] for name in infos if infos[name] and name not in self._sent_names}
        self._sent_names.update(new)
        return decode_actions(self.send(encode_step(infos, new)))

    def stop(self):
        self.send(encode_message(status=400))


GUARD, THIEVES = "Guard?team=0", ("Thief?team=1", "Thief?team=2")
SPECS = {GUARD: (1, [3, 2]), **dict.fromkeys(THIEVES, (0, [2]))}


def play_guards_and_thieves(client, generator, max_frames=math.inf, thief_frame=0):
    """Play episodes of one decision, and return whether the server ended the game.

    A guard is rewarded if its first branch is 0 for a negative number and 1 for a positive one, and
    its action 2 is forbidden. Each thief is a new agent, decides in every second frame from
    thief_frame, and has a group reward for the opposite choice.
    """
    frame, ended = 0, {name: [] for name in SPECS}
    while frame < max_frames:
        infos, agents = ended, {GUARD: range(3)}
        if frame >= thief_frame and frame % 2 == 0:
            agents |= {name: [10 * frame + 3 + index] for index, name in enumerate(THIEVES)}
        points = {name: generator.normal(size=len(ids)) for name, ids in agents.items()}
        for name, ids in agents.items():
            forbidden = [0, 0, 1, 0, 0] if name == GUARD else []
            for agent_id, point in zip(ids, points[name], strict=True):
                sensors = encode_sensors(name, point)
                infos[name].append(encode_info(agent_id, sensors, forbidden=forbidden))
        if (actions := client.step(infos, SPECS)) is None:
            return True
        frame, ended = frame + 1, {name: [] for name in SPECS}
        assert actions.keys() == agents.keys()
        for name, ids in agents.items():
            for agent_id, point, action in zip(ids, points[name], actions[name], strict=True):
                continuous, discrete = action
                assert (len(continuous), len(discrete)) == (SPECS[name][0], len(SPECS[name][1]))
                assert discrete[0] < 2 and all(-1 <= value <= 1 for value in continuous)
                is_match = discrete[0] == (point > 0)
                reward = {"reward": is_match} if name == GUARD else {"group_reward": not is_match}
                sensors = encode_sensors(name, point)
                ended[name].append(encode_info(agent_id, sensors, end="done", **reward))
    return False


def encode_sensors(name, point):
    buffer = [encode_sensor("BufferSensor", [0.0] * 4, [2, 2])] if name == GUARD else []
    return [*buffer, encode_sensor("VectorSensor_size1", [point])]
