package guest

// ParseInput reads the JSON that the host sends, which `registrar explain --input`
// prints. Fields that this version of the SDK does not know are ignored.
//
// It uses no reflection: with encoding/json, decoding takes most of a plugin's time.
func ParseInput(data []byte) (Input, error) { return parse(data, (*scanner).input) }

// ParseParams reads a JSON object as the function of setup.OnConfigure gets it, for tests.
func ParseParams(data []byte) (Values, error) { return parse(data, (*scanner).values) }

func parse[T any](data []byte, read func(*scanner) T) (T, error) {
	s := &scanner{data: string(data)} // one copy, which the strings of the result share
	value := read(s)
	s.peek()
	if s.at < len(s.data) {
		s.fail("the end")
	}
	return value, s.err
}

// field is a member that the SDK knows, with what reads its value.
type field struct {
	name string
	read func()
}

// object reads the members that are among fields, and passes over the others. The host sends
// them in the order of fields, so the search for each name goes on from the last one found.
func (s *scanner) object(fields []field) {
	at := 0
	for more := s.open('{', '}'); more; more = s.next('}') {
		name := s.key()
		for left := len(fields); left > 0 && fields[at].name != name; left-- {
			at = (at + 1) % len(fields)
		}
		if fields[at].name == name {
			fields[at].read()
		} else {
			s.value()
		}
	}
}
