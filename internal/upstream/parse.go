package upstream

import "context"

// A Parser runs parse, which reads a text of size bytes, when it is its caller's turn.
type Parser func(ctx context.Context, size int, parse func()) error

type parserKey struct{}

// WithParser returns a context under which Parse goes through parser. The gate gives each session one.
func WithParser(ctx context.Context, parser Parser) context.Context {
	return context.WithValue(ctx, parserKey{}, parser)
}

// Parse is how a verdicts.Judge runs the classifier, so that the gate can make long texts take turns and
// charge the time to their agent. The gateway's own texts have no agent, and just run.
func Parse(ctx context.Context, size int, parse func()) error {
	if parser, ok := ctx.Value(parserKey{}).(Parser); ok {
		return parser(ctx, size, parse)
	}
	parse()
	return nil
}
