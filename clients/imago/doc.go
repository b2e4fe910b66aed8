// Package imago is the Go client of the imago message broker.
//
// [Dial] gives a [Client], which finds brokers, caches routes and manages topics. From it come a
// [Producer], which stores each message once and in order, a [Reader], which reads a partition, and a
// [Consumer], which is a member of a group.
//
// Errors work with [errors.Is]: see [ErrNoTopic] and its kin, and [MaybeStored].
//
// The package imports protocol and nothing of the broker.
package imago
