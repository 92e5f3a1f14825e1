// A Node.js client for `tiercel serve`. Copy this file into your game. See docs/protocol.md.
//
//   const guard = {
//     name: "guard",
//     features: ["health", "distance"],
//     optional: ["distance"],
//     actions: { move: ["Fight", "Flee"], aim: CONTINUOUS },
//   };
//   using client = new TiercelClient([guard, guard]);
//   // Set the observation of each of client.npcs.
//   while (await client.exchange()) {
//     // Play each NPC's action, then set its observation, reward and done.
//   }

import { connect } from "node:net";

/** In a role's actions, a number from -1 to 1. A discrete action is the list of its names. */
export const CONTINUOUS = null;

export class TiercelClient {
  #socket;
  #chunks;
  #hasStarted = false;
  #buffer = Buffer.alloc(0);

  /** roles has an entry for each NPC. The NPCs with one role name share a policy. */
  constructor(roles, port = 11008) {
    this.npcs = roles.map((role) => ({
      role,
      observation: role.features.map(() => 0), // NaN or null for a missing optional feature.
      reward: 0, // Since the last exchange, which clears it, like done and truncated.
      done: false, // The episode ended, and observation is the first of the next one.
      truncated: false, // The episode ran out of time, and observation is its last.
      mask: null, // As in { move: [true, false] }, where true means allowed.
      action: {}, // The result, as in { move: 0, aim: -0.5 }.
    }));
    this.#socket = connect({ host: "127.0.0.1", port, noDelay: true });
    this.#chunks = this.#socket[Symbol.asyncIterator]();
  }

  /** Sends the NPCs' state and sets their actions. Resolves to false when training has ended. */
  async exchange() {
    if (this.#hasStarted) this.#sendState("step");
    for (;;) {
      const message = await this.#receive();
      if (message.type === "close") return false;
      if (message.type === "env_info") this.#sendSpaces();
      if (message.type === "reset") this.#sendState("reset");
      if (message.type === "action") {
        this.npcs.forEach((npc, index) => {
          const entries = Object.entries(message.action[index]);
          npc.action = Object.fromEntries(entries.map(([key, value]) => [key, [value].flat()[0]]));
        });
        return true;
      }
    }
  }

  [Symbol.dispose]() {
    this.#socket.destroy();
  }

  #sendSpaces() {
    const roles = this.npcs.map((npc) => npc.role);
    const describeAction = ([key, names]) => [
      key,
      names === CONTINUOUS
        ? { action_type: "continuous", size: 1 }
        : { action_type: "discrete", size: names.length, names },
    ];
    this.#send({
      type: "env_info",
      n_agents: roles.length,
      agent_policy_names: roles.map((role) => role.name),
      observation_space: roles.map(({ features, optional = [] }) => ({
        obs: { space: "box", size: [features.length], names: features, optional },
      })),
      action_space: roles.map((role) =>
        Object.fromEntries(Object.entries(role.actions).map(describeAction)),
      ),
    });
  }

  #sendState(type) {
    // JSON.stringify writes infinity as null, which would mean a missing value.
    if (this.npcs.some((npc) => npc.observation.some((value) => Math.abs(value) === Infinity))) {
      throw new RangeError("An observation is infinite; expected finite numbers.");
    }
    this.#send({
      type,
      obs: this.npcs.map((npc) => ({ obs: Array.from(npc.observation) })),
      info: this.npcs.map((npc) => ({ action_mask: npc.mask })),
      reward: this.npcs.map((npc) => npc.reward),
      done: this.npcs.map((npc) => npc.done),
      truncated: this.npcs.map((npc) => npc.truncated),
    });
    for (const npc of this.npcs) Object.assign(npc, { reward: 0, done: false, truncated: false });
    this.#hasStarted = true;
  }

  #send(message) {
    const body = Buffer.from(JSON.stringify(message));
    const header = Buffer.alloc(4);
    header.writeUInt32LE(body.length);
    this.#socket.write(Buffer.concat([header, body]));
  }

  async #receive() {
    const size = (await this.#read(4)).readUInt32LE();
    return JSON.parse(await this.#read(size));
  }

  async #read(size) {
    while (this.#buffer.length < size) {
      const { value, done } = await this.#chunks.next();
      if (done) throw new Error("Tiercel closed the connection. Its output says why.");
      this.#buffer = Buffer.concat([this.#buffer, value]);
    }
    const content = this.#buffer.subarray(0, size);
    this.#buffer = this.#buffer.subarray(size);
    return content;
  }
}
