//go:build !linux

package main

import (
	"errors"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}

func evict(string) error { return errors.New("only Linux can drop a file from the page cache") }

func unpace(int) {}
