package normal

import "strings"

// Peer returns the remote address of a socket, or loopback if it has no IP
// address, as on a Unix socket. Rules that count by address would otherwise skip it.
func Peer(remote string) string {
	// This spares a TCP peer's address from being parsed twice.
	if remote != "" && remote[0]-'0' <= 9 && strings.IndexByte(remote, ':') > 0 {
		return remote
	}
	if _, text := Address(remote); text != "" {
		return text
	}
	return SocketPeer
}

// SocketPeer is the address of whoever is at the other end of a Unix socket.
const SocketPeer = "127.0.0.1"

// IsSocket reports whether peer is what some server reports for a Unix socket: Go, nginx, Waitress or Werkzeug.
func IsSocket(peer string) bool {
	return peer == "@" || strings.HasPrefix(peer, "unix:") || peer == "localhost" || peer == "<local>"
}

// leadingIPv4 reads the usual address, dotted and canonical with or without a
// port, in one pass. It returns the length without the port, or 0 for any other text.
func leadingIPv4(text string) (octets [4]byte, n int) {
	for field := range octets {
		start, value := n, 0
		for ; n < len(text) && n-start < 3 && text[n]-'0' <= 9; n++ {
			value = value*10 + int(text[n]-'0')
		}
		if n == start || value > 255 || text[start] == '0' && n-start > 1 {
			return octets, 0
		}
		octets[field] = byte(value)
		if field < 3 {
			if n == len(text) || text[n] != '.' {
				return octets, 0
			}
			n++
		}
	}
	if n < len(text) && (text[n] != ':' || strings.IndexByte(text[n+1:], ':') >= 0) {
		return octets, 0
	}
	return octets, n
}
