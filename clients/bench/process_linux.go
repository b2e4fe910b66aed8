package main

import "syscall"

// dieWithParent leaves no server behind even if the benchmark is killed.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
