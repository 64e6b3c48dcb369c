package normal

import (
	"encoding/binary"
	"strings"
)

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
	digit := func(i int) uint32 { // above 9 if there is none
		if uint(i) < uint(len(text)) {
			return uint32(text[i] - '0')
		}
		return 10
	}
	var address uint32
	for field := 0; ; field++ {
		value := digit(n)
		if n++; value > 9 {
			return octets, 0
		}
		if second := digit(n); second <= 9 && value > 0 {
			value, n = value*10+second, n+1
			if third := digit(n); third <= 9 {
				value, n = value*10+third, n+1
			}
		}
		if value > 255 || field < 3 && (n >= len(text) || text[n] != '.') {
			return octets, 0
		}
		if address = address<<8 | value; field == 3 {
			break
		}
		n++
	}
	binary.BigEndian.PutUint32(octets[:], address)
	if n < len(text) && (text[n] != ':' || strings.IndexByte(text[n+1:], ':') >= 0) {
		return octets, 0
	}
	return octets, n
}
