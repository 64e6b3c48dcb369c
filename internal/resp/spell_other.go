//go:build !linux

package resp

// converse leaves every read to step: only Linux has a stable way to make raw system calls.
func (*conn) converse() {}
