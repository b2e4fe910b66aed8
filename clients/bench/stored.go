package main

type store struct{}
