package server

import "golang.org/x/sys/unix"

// pollHangUp is the event of a peer that sends no more, even if some of its bytes are unread.
const pollHangUp = unix.POLLRDHUP

// delivered reports whether the peer has acknowledged all that was written.
func delivered(fd int) bool {
	unacknowledged, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
	return err != nil || unacknowledged == 0
}
