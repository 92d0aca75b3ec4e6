package wire

import (
	"encoding/binary"
	"net/http"

	"hostler/internal/abi"
)

// liftHeader makes three allocations, however many fields there are: the text, the values and the map.
func liftHeader(list abi.List) http.Header {
	block, count := list.Bytes(), 0
	for rest := block; len(rest) > 0; count++ {
		_, _, rest = cutField(rest)
	}
	header, values := make(http.Header, count), make([]string, count)
	for i := range values {
		var name, value []byte
		name, value, block = cutField(block)
		for at, letter := range name {
			if (at == 0 || name[at-1] == '-') && 'a' <= letter && letter <= 'z' {
				name[at] -= 'a' - 'A'
			}
		}
		values[i] = abi.Raw(value)
		if earlier := header[abi.Raw(name)]; earlier != nil {
			header[abi.Raw(name)] = append(earlier, values[i])
		} else {
			header[abi.Raw(name)] = values[i : i+1 : i+1]
		}
	}
	return header
}

func cutField(block []byte) (name, value, rest []byte) {
	nameEnd := 8 + binary.LittleEndian.Uint32(block)
	valueEnd := nameEnd + binary.LittleEndian.Uint32(block[4:])
	return block[8:nameEnd], block[nameEnd:valueEnd], block[valueEnd:]
}

// lowerHeader leaves out the fields for which skip, if there is one, says so.
func lowerHeader(header http.Header, skip func(name string) bool) []byte {
	block := make([]byte, 0, 64*len(header))
	for name, values := range header {
		if skip == nil || !skip(name) {
			block = appendField(block, name, values)
		}
	}
	return block
}

func appendField(block []byte, name string, values []string) []byte {
	for _, value := range values {
		block = binary.LittleEndian.AppendUint32(block, uint32(len(name)))
		block = binary.LittleEndian.AppendUint32(block, uint32(len(value)))
		block = append(append(block, name...), value...)
	}
	return block
}
