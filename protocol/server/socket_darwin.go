package server

import (
	"net"

	"golang.org/x/sys/unix"
)

// pollHangUp is the event of a peer that sends no more, even if some of its bytes are unread.
const pollHangUp = unix.POLLHUP

// delivered reports whether the peer has acknowledged all that was written.
func delivered(fd int) bool {
	unacknowledged, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return err != nil || unacknowledged == 0
}

func unpace(*net.TCPConn) {}
