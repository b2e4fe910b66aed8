// Package faults has only tests. They run real imago processes on a real ZooKeeper, and kill, pause and
// cut them off while clients publish and consume.
//
// A starved machine can call an election at any time, so a test with a short session timeout asserts
// only what holds in spite of that. One that allows no failed publish has a long timeout.
package faults
