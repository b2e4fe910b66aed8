package protocol

var clusterVerbs []*Verb
