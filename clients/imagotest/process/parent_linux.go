package process

import "syscall"

// dieWithParent keeps a test that times out, and so runs no cleanup, from leaving processes behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
