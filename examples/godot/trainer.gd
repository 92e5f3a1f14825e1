# The client side of the protocol in docs/protocol.md.
extends Reference

var _peer = StreamPeerTCP.new()


func _init(port):
	_peer.connect_to_host("127.0.0.1", port)
	while _peer.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(10)
	if _peer.is_connected_to_host():
		_peer.set_no_delay(true)


# Waits for the next message. A lost connection reads as "close".
func receive_message():
	while _peer.get_status() == StreamPeerTCP.STATUS_CONNECTED:
		if _peer.get_available_bytes() >= 4:
			return parse_json(_peer.get_utf8_string())
		OS.delay_usec(20)
	return {"type": "close"}


func send_message(message):
	_peer.put_utf8_string(to_json(message))
