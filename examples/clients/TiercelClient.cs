// A C# client for `tiercel serve`. Copy this file into your game. See docs/protocol.md.
//
//   var guard = new TiercelRole("guard", "health", "distance")
//       .SetOptional("distance").AddDiscrete("move", "Fight", "Flee").AddContinuous("aim");
//   using (var client = new TiercelClient(new[] { guard, guard })) {
//       // Set the Observation of each of client.Npcs.
//       while (client.Exchange()) {
//           // Play each NPC's Action, then set its Observation, Reward and Done.
//       }
//   }

using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Net.Sockets;
using System.Text;
using System.Text.RegularExpressions;

/// <summary>The features and actions of the NPCs that share a policy.</summary>
public sealed class TiercelRole
{
    internal readonly string Name;
    internal readonly string[] Features;
    internal string[] Optional = { };
    internal readonly List<string> ActionKeys = new List<string>();
    internal readonly List<string[]> ActionNames = new List<string[]>(); // Empty if continuous.

    public TiercelRole(string name, params string[] features)
    {
        Name = name;
        Features = features;
    }

    /// <summary>Names the features that may be missing, which is written as NaN.</summary>
    public TiercelRole SetOptional(params string[] features)
    {
        Optional = features;
        return this;
    }

    /// <summary>Adds an action whose value is an index into names.</summary>
    public TiercelRole AddDiscrete(string key, params string[] names)
    {
        if (!Regex.IsMatch(key, @"^[A-Za-z0-9_]+\z") || ActionKeys.Contains(key))
            throw new ArgumentException($"key is {key}; expected a new ASCII identifier.");
        ActionKeys.Add(key);
        ActionNames.Add(names);
        return this;
    }

    /// <summary>Adds an action from -1 to 1.</summary>
    public TiercelRole AddContinuous(string key) => AddDiscrete(key);
}

/// <summary>One NPC's side of an exchange, which clears Reward, Done and Truncated.</summary>
public sealed class TiercelNpcState
{
    public readonly TiercelRole Role;
    public readonly float[] Observation;
    /// <summary>The result, in the order in which the role's actions were added.</summary>
    public readonly float[] Action;
    /// <summary>By action key, a flag for each name. True means allowed.</summary>
    public readonly Dictionary<string, bool[]> Mask = new Dictionary<string, bool[]>();
    public float Reward;
    /// <summary>The episode ended, and Observation is the first of the next one.</summary>
    public bool Done;
    /// <summary>The episode ran out of time, and Observation is its last.</summary>
    public bool Truncated;

    internal TiercelNpcState(TiercelRole role)
    {
        Role = role;
        Observation = new float[role.Features.Length];
        Action = new float[role.ActionKeys.Count];
    }
}

public sealed class TiercelClient : IDisposable
{
    // Tiercel's messages hold no other text, so they need no JSON library.
    static readonly Regex TypePattern = new Regex(@"""type"":\s*""(\w+)""");
    static readonly Regex NpcPattern = new Regex(@"\{[^{}]*\}");
    static readonly Regex ActionPattern = new Regex(@"""(\w+)"":\s*\[?([-+.\de]+)");

    public readonly TiercelNpcState[] Npcs;
    readonly TcpClient socket;
    readonly BinaryReader reader;
    bool hasStarted;

    /// <summary>Connects. roles has an entry for each NPC.</summary>
    public TiercelClient(IEnumerable<TiercelRole> roles, int port = 11008)
    {
        Npcs = roles.Select(role => new TiercelNpcState(role)).ToArray();
        socket = new TcpClient("127.0.0.1", port) { NoDelay = true };
        reader = new BinaryReader(socket.GetStream());
    }

    /// <summary>Sends the NPCs' state and waits for their actions.</summary>
    /// <returns>False when training has ended.</returns>
    public bool Exchange()
    {
        if (hasStarted) SendState("step");
        while (true)
        {
            string message = Receive();
            switch (TypePattern.Match(message).Groups[1].Value)
            {
                case "env_info": SendSpaces(); break;
                case "reset": SendState("reset"); break;
                case "action": ReadActions(message); return true;
                case "close": return false;
            }
        }
    }

    public void Dispose() => socket.Close();

    void SendSpaces()
    {
        Send("env_info",
            $"\"n_agents\":{Npcs.Length}",
            FormatColumn("agent_policy_names", npc => Quote(npc.Role.Name)),
            FormatColumn("observation_space", npc => FormatFeatures(npc.Role)),
            FormatColumn("action_space", npc => FormatObject(
                npc.Role.ActionKeys.Zip(npc.Role.ActionNames, FormatAction))));
    }

    void SendState(string type)
    {
        Send(type,
            FormatColumn("obs", npc => "{\"obs\":" + FormatList(npc.Observation, FormatNumber) + "}"),
            FormatColumn("info", npc => "{\"action_mask\":" + FormatMask(npc.Mask) + "}"),
            FormatColumn("reward", npc => FormatNumber(npc.Reward)),
            FormatColumn("done", npc => FormatFlag(npc.Done)),
            FormatColumn("truncated", npc => FormatFlag(npc.Truncated)));
        foreach (var npc in Npcs)
        {
            npc.Reward = 0;
            npc.Done = npc.Truncated = false;
        }
        hasStarted = true;
    }

    void ReadActions(string message)
    {
        var objects = NpcPattern.Matches(message);
        for (int index = 0; index < Npcs.Length; index++)
            foreach (Match entry in ActionPattern.Matches(objects[index].Value))
                Npcs[index].Action[Npcs[index].Role.ActionKeys.IndexOf(entry.Groups[1].Value)] =
                    float.Parse(entry.Groups[2].Value, CultureInfo.InvariantCulture);
    }

    void Send(string type, params string[] fields)
    {
        string json = FormatObject(new[] { "\"type\":" + Quote(type) }.Concat(fields));
        var frame = new MemoryStream();
        var writer = new BinaryWriter(frame); // It is little-endian on every platform.
        writer.Write(Encoding.UTF8.GetByteCount(json));
        writer.Write(Encoding.UTF8.GetBytes(json));
        frame.WriteTo(socket.GetStream());
    }

    string Receive()
    {
        byte[] header = Read(4);
        int size = header[0] | header[1] << 8 | header[2] << 16 | header[3] << 24;
        return Encoding.UTF8.GetString(Read(size));
    }

    byte[] Read(int size)
    {
        byte[] content = reader.ReadBytes(size);
        if (content.Length < size)
            throw new IOException("Tiercel closed the connection. Its output says why.");
        return content;
    }

    string FormatColumn(string key, Func<TiercelNpcState, string> format) =>
        Quote(key) + ":" + FormatList(Npcs, format);

    static string FormatFeatures(TiercelRole role) =>
        "{\"obs\":{\"space\":\"box\",\"size\":[" + role.Features.Length + "],\"names\":" +
        FormatList(role.Features, Quote) + ",\"optional\":" + FormatList(role.Optional, Quote) + "}}";

    static string FormatAction(string key, string[] names) => Quote(key) + (names.Length == 0
        ? ":{\"action_type\":\"continuous\",\"size\":1}"
        : ":{\"action_type\":\"discrete\",\"size\":" + names.Length + ",\"names\":" +
          FormatList(names, Quote) + "}");

    static string FormatMask(Dictionary<string, bool[]> mask) => mask.Count == 0
        ? "null"
        : FormatObject(mask.Select(entry => Quote(entry.Key) + ":" + FormatList(entry.Value, FormatFlag)));

    static string FormatObject(IEnumerable<string> fields) => "{" + string.Join(",", fields) + "}";

    static string FormatList<T>(IEnumerable<T> items, Func<T, string> format) =>
        "[" + string.Join(",", items.Select(format)) + "]";

    static string FormatFlag(bool flag) => flag ? "true" : "false";

    static string FormatNumber(float value) =>
        float.IsNaN(value) ? "null" : value.ToString("G9", CultureInfo.InvariantCulture);

    static string Quote(string text) =>
        "\"" + Regex.Replace(text, @"[\x00-\x1f""\\]", match => $"\\u{(int)match.Value[0]:x4}") + "\"";
}
