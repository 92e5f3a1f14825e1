// A C++17 client for `tiercel serve`. Copy this file into your game. See docs/protocol.md.
// It throws no exceptions of its own. On Windows, link ws2_32.
//
//   tiercel::Role guard{"guard", {"health", "distance"}, {{"move", {"Fight", "Flee"}}, {"aim", {}}}};
//   guard.optional = {"distance"};
//   tiercel::Client client({guard, guard});
//   // Set the observation of each of client.npcs.
//   while (client.exchange()) {
//       // Play each NPC's action, then set its observation, reward and done.
//   }
//   if (!client.error.empty()) { /* Training did not finish. */ }

#pragma once

#include <cerrno>
#include <cmath>
#include <cstdint>
#include <iomanip>
#include <locale>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#ifdef _WIN32
#include <winsock2.h>
#else
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

namespace tiercel {

// With names, its value is an index into them. Without, it is a number from -1 to 1.
struct Action {
    std::string key;  // An ASCII identifier.
    std::vector<std::string> names;
};

// The features and actions of the NPCs that share a policy.
struct Role {
    std::string name;
    std::vector<std::string> features;
    std::vector<Action> actions;
    std::vector<std::string> optional = {};  // The features that may be missing, written as NaN.
};

// One NPC's side of an exchange, which clears reward, done and truncated.
struct NpcState {
    Role role;
    std::vector<float> observation;
    std::vector<float> action;  // The result, in the order of role.actions.
    std::map<std::string, std::vector<bool>> mask = {};  // By action key. True means allowed.
    float reward = 0;
    bool done = false;       // The episode ended, and observation is the first of the next one.
    bool truncated = false;  // The episode ran out of time, and observation is its last.
};

class Client {
public:
    std::vector<NpcState> npcs;
    std::string error;

    // Connects. roles has an entry for each NPC.
    explicit Client(const std::vector<Role>& roles, std::uint16_t port = 11008) {
        for (const Role& role : roles) {
            npcs.push_back({role, std::vector<float>(role.features.size()),
                            std::vector<float>(role.actions.size())});
        }
#ifdef _WIN32
        WSADATA data;
        WSAStartup(MAKEWORD(2, 2), &data);
#endif
        socket_ = ::socket(AF_INET, SOCK_STREAM, 0);
        const int enabled = 1;
        const char* option = reinterpret_cast<const char*>(&enabled);
        setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, option, sizeof enabled);
        sockaddr_in address{};
        address.sin_family = AF_INET;
        address.sin_port = htons(port);
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        if (::connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
            error = "Nothing listens on port " + std::to_string(port) + ". Start tiercel serve.";
        }
    }

    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;

    ~Client() {
#ifdef _WIN32
        closesocket(socket_);
        WSACleanup();
#else
        ::close(socket_);
#endif
    }

    // Sends the NPCs' state and waits for their actions. Returns false when training has ended,
    // or with error set.
    bool exchange() {
        if (has_started_ && error.empty()) send_state("step");
        while (error.empty()) {
            const std::string message = receive();
            // Tiercel's messages begin with their type, so they need no JSON library.
            const auto has_type = [&](const std::string& type) {
                return message.rfind("{\"type\": \"" + type + "\"", 0) == 0;
            };
            if (has_type("env_info")) send_spaces();
            if (has_type("reset")) send_state("reset");
            if (has_type("action")) return read_actions(message);
            if (has_type("close")) break;
        }
        return false;
    }

private:
#ifdef _WIN32
    SOCKET socket_;
    static constexpr int send_flags = 0;
#else
    int socket_;
    static constexpr int send_flags = MSG_NOSIGNAL;
#endif
    bool has_started_ = false;

    void send_spaces() {
        const auto format_name = [](const NpcState& npc) { return quote(npc.role.name); };
        const auto format_features = [](const NpcState& npc) {
            return "{\"obs\":{\"space\":\"box\",\"size\":[" +
                   std::to_string(npc.role.features.size()) +
                   "],\"names\":" + join(npc.role.features, quote) +
                   ",\"optional\":" + join(npc.role.optional, quote) + "}}";
        };
        const auto format_actions = [](const NpcState& npc) {
            return join(npc.role.actions, format_action, "{}");
        };
        send_message("{\"type\":\"env_info\",\"n_agents\":" + std::to_string(npcs.size()) +
                     ",\"agent_policy_names\":" + join(npcs, format_name) +
                     ",\"observation_space\":" + join(npcs, format_features) +
                     ",\"action_space\":" + join(npcs, format_actions) + "}");
    }

    void send_state(const std::string& type) {
        const auto format_observation = [](const NpcState& npc) {
            return "{\"obs\":" + join(npc.observation, format_number) + "}";
        };
        const auto format_reward = [](const NpcState& npc) { return format_number(npc.reward); };
        const auto format_done = [](const NpcState& npc) { return format_flag(npc.done); };
        const auto format_truncated = [](const NpcState& npc) { return format_flag(npc.truncated); };
        send_message("{\"type\":\"" + type + "\",\"obs\":" + join(npcs, format_observation) +
                     ",\"info\":" + join(npcs, format_info) +
                     ",\"reward\":" + join(npcs, format_reward) +
                     ",\"done\":" + join(npcs, format_done) +
                     ",\"truncated\":" + join(npcs, format_truncated) + "}");
        for (NpcState& npc : npcs) {
            npc.reward = 0;
            npc.done = npc.truncated = false;
        }
        has_started_ = true;
    }

    bool read_actions(const std::string& message) {
        std::size_t end = 0;
        for (NpcState& npc : npcs) {
            const std::size_t start = message.find('{', end + 1);
            end = message.find('}', start);
            const std::string object = end == message.npos ? "" : message.substr(start, end - start);
            for (std::size_t index = 0; index < npc.role.actions.size(); ++index) {
                const std::string key = quote(npc.role.actions[index].key) + ":";
                const std::size_t position = object.find(key);
                if (position == object.npos) {
                    error = "Tiercel sent no action " + key + " expected an ASCII identifier as key.";
                    return false;
                }
                std::istringstream stream(
                    object.substr(object.find_first_not_of(" [", position + key.size())));
                stream.imbue(std::locale::classic());
                stream >> npc.action[index];
            }
        }
        return true;
    }

    void send_message(const std::string& body) {
        std::string frame;
        for (int shift = 0; shift < 32; shift += 8) frame += static_cast<char>(body.size() >> shift);
        frame += body;
        transfer(frame, [&](char* data, int size) { return ::send(socket_, data, size, send_flags); });
    }

    std::string receive() {
        const auto read = [&](char* data, int size) { return ::recv(socket_, data, size, 0); };
        std::string header(4, '\0');
        transfer(header, read);
        std::size_t size = 0;
        for (int index = 3; index >= 0; --index) size = size << 8 | (header[index] & 0xff);
        std::string body(size, '\0');
        transfer(body, read);
        return error.empty() ? body : "";
    }

    template <typename Operation>
    void transfer(std::string& content, Operation operation) {
        for (std::size_t offset = 0; offset < content.size() && error.empty();) {
            const auto count = operation(&content[offset], static_cast<int>(content.size() - offset));
            if (count > 0) {
                offset += static_cast<std::size_t>(count);
            } else if (count == 0 || errno != EINTR) {
                error = "Tiercel closed the connection. Its output says why.";
            }
        }
    }

    template <typename Items, typename Format>
    static std::string join(const Items& items, Format format, const char* brackets = "[]") {
        std::string text;
        for (const auto& item : items) text += (text.empty() ? "" : ",") + format(item);
        return brackets[0] + text + brackets[1];
    }

    static std::string format_action(const Action& action) {
        if (action.names.empty()) {
            return quote(action.key) + ":{\"action_type\":\"continuous\",\"size\":1}";
        }
        return quote(action.key) + ":{\"action_type\":\"discrete\",\"size\":" +
               std::to_string(action.names.size()) + ",\"names\":" + join(action.names, quote) + "}";
    }

    static std::string format_info(const NpcState& npc) {
        const auto format_entry = [](const auto& entry) {
            return quote(entry.first) + ":" + join(entry.second, format_flag);
        };
        if (npc.mask.empty()) return "{}";
        return "{\"action_mask\":" + join(npc.mask, format_entry, "{}") + "}";
    }

    static std::string format_flag(bool flag) { return flag ? "true" : "false"; }

    static std::string format_number(float value) {
        if (std::isnan(value)) return "null";
        std::ostringstream stream;
        stream.imbue(std::locale::classic());
        stream << std::setprecision(9) << value;
        return stream.str();
    }

    static std::string quote(const std::string& text) {
        static const char digits[] = "0123456789abcdef";
        std::string quoted = "\"";
        for (const unsigned char byte : text) {
            if (byte < 32 || byte == '"' || byte == '\\') {
                quoted += {'\\', 'u', '0', '0', digits[byte >> 4], digits[byte & 15]};
            } else {
                quoted += static_cast<char>(byte);
            }
        }
        return quoted + '"';
    }
};

}  // namespace tiercel
