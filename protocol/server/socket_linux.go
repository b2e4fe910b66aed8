package server

import (
	"net"

	"golang.org/x/sys/unix"
)

// pollHangUp is the event of a peer that sends no more, even if some of its bytes are unread.
const pollHangUp = unix.POLLRDHUP

// delivered reports whether the peer has acknowledged all that was written.
func delivered(fd int) bool {
	unacknowledged, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
	return err != nil || unacknowledged == 0
}

// unpace is for a connection with no network to congest. Where BBR is the default, it would set a timer
// for each packet, at a fifth of a fast reader's rate. Reno is always there, and any user may choose it.
func unpace(tcp *net.TCPConn) {
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}
