package ship

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/selectgate/selectgate/internal/config"
)

const (
	protobuf       = "application/x-protobuf"
	requestTimeout = 30 * time.Second
	maxAnswerBytes = 4 << 20
	maxRetryAfter  = time.Hour
	maxMessage     = 300
	// secretRun is the shortest piece of a header's value that is hidden where a receiver repeats it.
	secretRun = 6
)

// errFinal marks an answer after which the request must not be sent again.
var errFinal = errors.New("the receiver refused the request")

// retryable lists the only statuses that OTLP lets a client retry. 500 is not among them.
var retryable = map[int]bool{
	http.StatusTooManyRequests: true, http.StatusBadGateway: true, http.StatusServiceUnavailable: true, http.StatusGatewayTimeout: true,
}

// A receiver is the other end of OTLP/HTTP. No text that it returns holds a header's value.
type receiver struct {
	config.OTLP
	userAgent string
	client    *http.Client
}

// An answer is what a receiver said besides yes or no.
type answer struct {
	rejected   int64
	message    string
	retryAfter time.Duration
	// badContent comes with errFinal, and tooLarge with both. A request with other records may still pass.
	badContent, tooLarge bool
}

func newReceiver(target config.OTLP, version string) *receiver {
	return &receiver{OTLP: target, userAgent: "selectgate/" + version, client: &http.Client{
		// Neither a proxy from the environment nor a redirect may take records and headers elsewhere.
		Transport: &http.Transport{
			MaxResponseHeaderBytes: 64 << 10, IdleConnTimeout: time.Minute,
			HTTP2: &http.HTTP2Config{SendPingTimeout: requestTimeout / 2}, // or retries would stay on a dead connection
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       requestTimeout,
	}}
}

// post makes one attempt. Any error but errFinal is worth another.
func (r *receiver) post(ctx context.Context, body []byte) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.Endpoint, bytes.NewReader(body))
	if err != nil {
		return answer{}, r.unanswered(err)
	}
	request.Header.Set("User-Agent", r.userAgent)
	for name, value := range r.Headers {
		request.Header.Set(name, string(value))
	}
	request.Header.Set("Content-Type", protobuf)
	response, err := r.client.Do(request)
	if err != nil {
		return answer{}, r.unanswered(err)
	}
	defer response.Body.Close() //nolint:errcheck // only read from
	content, readErr := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")) // empty on an error
	status := strings.TrimSpace(fmt.Sprintf("%d %s", response.StatusCode, http.StatusText(response.StatusCode)))

	if response.StatusCode/100 == 2 {
		if readErr != nil {
			return answer{}, r.unanswered(readErr)
		}
		partial, ok := parse(content)
		success, successOK := parse(partial.bytes[1])
		// A web server's page, or a proxy's login form, is no proof that the records arrived.
		if mediaType != protobuf && (len(content) > 0 || mediaType != "") || !ok || !successOK {
			return answer{}, fmt.Errorf("%w: its %s is not an answer of OTLP; check audit.otlp.endpoint", errFinal, status)
		}
		return answer{rejected: int64(min(success.numbers[1], math.MaxInt32)), message: r.quote(string(success.bytes[2]))}, nil
	}
	if rpcStatus, ok := parse(content); ok && mediaType == protobuf && len(rpcStatus.bytes[2]) > 0 {
		status += ": " + r.quote(string(rpcStatus.bytes[2]))
	}
	if retryable[response.StatusCode] {
		return answer{retryAfter: retryAfter(response.Header.Get("Retry-After"), time.Now())}, fmt.Errorf("the receiver answered %s", status)
	}
	tooLarge := response.StatusCode == http.StatusRequestEntityTooLarge
	return answer{badContent: tooLarge || response.StatusCode == http.StatusBadRequest, tooLarge: tooLarge}, fmt.Errorf("%w with %s", errFinal, status)
}

// unanswered leaves out the URL, whose path can be a secret too.
func (r *receiver) unanswered(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return fmt.Errorf("the receiver did not answer: %s", r.quote(err.Error()))
}

// quote shortens text from the receiver, and hides any piece of a header's value in it.
func (r *receiver) quote(text string) string {
	text = text[:min(len(text), maxMessage+secretRun)]
	shown := []byte(text)
	for _, value := range r.Headers {
		run := min(len(value), secretRun)
		for i := 0; i+run <= len(text); i++ {
			if strings.Contains(string(value), text[i:i+run]) {
				copy(shown[i:], strings.Repeat("*", run))
			}
		}
	}
	return strings.ToValidUTF8(string(shown[:min(len(shown), maxMessage)]), "\uFFFD")
}

// retryAfter reads a number of seconds or a date. Anything else is no wait.
func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if when, err := http.ParseTime(header); err == nil {
		return min(max(0, when.Sub(now)), maxRetryAfter)
	}
	return 0
}

// A message holds fields 1 and 2 of a Protobuf message, which is all that an answer needs:
//
//	ExportLogsServiceResponse  1 partial_success
//	ExportLogsPartialSuccess   1 rejected_log_records, 2 error_message
//	google.rpc.Status          2 message
//
// The generated types of the first two come only with gRPC.
type message struct {
	numbers [3]uint64
	bytes   [3][]byte
}

func parse(data []byte) (m message, ok bool) {
	for len(data) > 0 {
		field, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return message{}, false
		}
		value := data[:length]
		_, _, tag := protowire.ConsumeTag(value)
		if field <= 2 && kind == protowire.VarintType {
			m.numbers[field], _ = protowire.ConsumeVarint(value[tag:])
		} else if field <= 2 && kind == protowire.BytesType {
			m.bytes[field], _ = protowire.ConsumeBytes(value[tag:])
		}
		data = data[length:]
	}
	return m, true
}
