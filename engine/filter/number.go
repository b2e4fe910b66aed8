package filter

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
)

// number is an exact integer with a sign and 64 bits, which covers both int64 and uint64, or else a
// finite float that is no such integer. The zero value is 0.
type number struct {
	isFloat   bool
	negative  bool // never with a magnitude of 0
	magnitude uint64
	value     float64
}

// maxNumberLength is the most bytes that text can have and be a number.
const maxNumberLength = 128

func integer(negative bool, magnitude uint64) number {
	return number{negative: negative && magnitude != 0, magnitude: magnitude}
}

func float(value float64) (number, bool) {
	if size := math.Abs(value); size < 1<<64 && size == math.Trunc(size) {
		return integer(value < 0, uint64(size)), true
	}
	return number{isFloat: true, value: value}, !math.IsInf(value, 0) && !math.IsNaN(value)
}

// parseNumber reads a decimal number, such as 12, -0.5 or 1e6.
func parseNumber(text []byte) (number, bool) {
	if len(text) > maxNumberLength {
		return number{}, false
	}
	unsigned := skipSign(text)
	rest, digits := skipDigits(unsigned)
	if len(rest) == 0 && digits > 0 {
		if magnitude, ok := parseMagnitude(unsigned); ok {
			return integer(text[0] == '-', magnitude), true
		}
	}
	// The form is checked here because ParseFloat also takes "inf" and hexadecimal, and allocates its errors.
	if len(rest) > 0 && rest[0] == '.' {
		var decimals int
		rest, decimals = skipDigits(rest[1:])
		digits += decimals
	}
	if digits > 0 && len(rest) > 0 && (rest[0] == 'e' || rest[0] == 'E') {
		rest, digits = skipDigits(skipSign(rest[1:]))
	}
	if digits == 0 || len(rest) > 0 {
		return number{}, false
	}
	value, _ := strconv.ParseFloat(string(text), 64) // too large a value comes back infinite
	return float(value)
}

func skipSign(text []byte) []byte {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[1:]
	}
	return text
}

func skipDigits(text []byte) (rest []byte, count int) {
	for count < len(text) && text[count]-'0' <= 9 {
		count++
	}
	return text[count:], count
}

func parseMagnitude(digits []byte) (magnitude uint64, ok bool) {
	for _, digit := range digits {
		high, low := bits.Mul64(magnitude, 10)
		if magnitude = low + uint64(digit-'0'); high != 0 || magnitude < low {
			return 0, false
		}
	}
	return magnitude, true
}

func (a number) float() float64 {
	switch {
	case a.isFloat:
		return a.value
	case a.negative:
		return -float64(a.magnitude)
	}
	return float64(a.magnitude)
}

// compare returns -1, 0 or 1. It is exact: a float is either too small for rounding an integer to
// matter, or further from zero than any integer.
func (a number) compare(b number) int {
	switch {
	case a.isFloat && !b.isFloat && math.Abs(a.value) >= 1<<64:
		return cmp.Compare(a.value, 0)
	case b.isFloat && !a.isFloat:
		return -b.compare(a)
	case a.isFloat || a.negative != b.negative:
		return cmp.Compare(a.float(), b.float())
	case a.negative:
		return cmp.Compare(b.magnitude, a.magnitude)
	}
	return cmp.Compare(a.magnitude, b.magnitude)
}

func (a number) negate() number {
	if a.isFloat {
		return number{isFloat: true, value: -a.value}
	}
	return integer(!a.negative, a.magnitude)
}

func (a number) add(b number) (number, bool) {
	switch {
	case a.isFloat || b.isFloat:
	case a.negative == b.negative:
		if sum, carry := bits.Add64(a.magnitude, b.magnitude, 0); carry == 0 {
			return integer(a.negative, sum), true
		}
	case a.magnitude >= b.magnitude:
		return integer(a.negative, a.magnitude-b.magnitude), true
	default:
		return integer(b.negative, b.magnitude-a.magnitude), true
	}
	return float(a.float() + b.float())
}

func (a number) subtract(b number) (number, bool) { return a.add(b.negate()) }

func (a number) multiply(b number) (number, bool) {
	if high, product := bits.Mul64(a.magnitude, b.magnitude); !a.isFloat && !b.isFloat && high == 0 {
		return integer(a.negative != b.negative, product), true
	}
	return float(a.float() * b.float())
}

func (a number) divide(b number) (number, bool) {
	if left, ok := a.remainder(b); ok && left.magnitude == 0 {
		return integer(a.negative != b.negative, a.magnitude/b.magnitude), true
	}
	return float(a.float() / b.float())
}

// remainder is for integers, and has the sign of a.
func (a number) remainder(b number) (number, bool) {
	if a.isFloat || b.isFloat || b.magnitude == 0 {
		return number{}, false
	}
	return integer(a.negative, a.magnitude%b.magnitude), true
}
