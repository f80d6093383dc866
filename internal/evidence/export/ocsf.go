package export

import (
	"cmp"
	"net/netip"
	"strconv"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// The parts of OCSF 1.8.0 events that do not vary. Each number stands beside its caption.
const (
	ocsfQuery = `{"category_uid":6,"category_name":"Application Activity","class_uid":6005,"class_name":"Datastore Activity",` +
		`"activity_id":4,"activity_name":"Query","type_uid":600504,"type_id":1,"type":"Database"`
	ocsfAuthentication = `{"category_uid":3,"category_name":"Identity & Access Management","class_uid":3002,"class_name":"Authentication",` +
		`"service":{"name":"selectgate"}`
	ocsfLogon  = ocsfAuthentication + `,"activity_id":1,"activity_name":"Logon","type_uid":300201`
	ocsfLogoff = ocsfAuthentication + `,"activity_id":2,"activity_name":"Logoff","type_uid":300202`
	// An operator's action fits no class well, and the base class is there for such events.
	ocsfOther = `{"category_uid":0,"category_name":"Uncategorized","class_uid":0,"class_name":"Base Event","activity_id":99,"type_uid":99`

	ocsfAllowed = `,"action_id":1,"action":"Allowed","disposition_id":1,"disposition":"Allowed"`
	ocsfDenied  = `,"action_id":2,"action":"Denied","disposition_id":2,"disposition":"Blocked"`

	ocsfSuccess = `,"status_id":1,"status":"Success"`
	ocsfFailure = `,"status_id":2,"status":"Failure"`
	ocsfUnknown = `,"status_id":0,"status":"Unknown"`

	ocsfInformational = `,"severity_id":1,"severity":"Informational"`
	ocsfLow           = `,"severity_id":2,"severity":"Low"`

	ocsfMetadata = `,"metadata":{"version":"1.8.0","product":{"name":"selectgate","vendor_name":"selectgate"},"log_name":"audit"`
)

func appendOCSFCall(dst []byte, call *evidence.Call) []byte {
	dst = append(dst, ocsfQuery...)
	if call.Verdict == evidence.Refused {
		dst = append(dst, ocsfDenied+ocsfLow...)
	} else {
		dst = append(dst, ocsfAllowed+ocsfInformational...)
	}
	switch call.Outcome {
	case evidence.OK, "truncated":
		dst = append(dst, ocsfSuccess...)
	case evidence.Unknown:
		dst = append(dst, ocsfUnknown...)
	default:
		dst = append(dst, ocsfFailure...)
	}
	dst = logfile.AppendText(dst, "status_code", call.Outcome)
	dst = logfile.AppendText(dst, "status_detail", call.Error)
	dst = logfile.AppendNumber(dst, "duration", call.Duration.Milliseconds())
	dst = appendOCSFOrigin(dst, call.Time, call.Seq, call.Session)
	dst = append(logfile.AppendText(dst, "uid", call.Call), `,"profiles":["security_control"]}`...)

	dst = append(logfile.AppendString(append(dst, `,"actor":{"user":{"name":`...), call.Agent), '}')
	dst = logfile.AppendText(dst, "app_name", call.Application)
	dst = append(appendOCSFSession(dst, call.Session), '}')
	dst = appendOCSFSource(dst, call.Client)
	dst = append(appendField(append(dst, `,"database":{"type_id":1,"type":"Relational"`...), "name", call.Database), '}')
	if len(call.Tables) > 0 { // the class has room for one
		dst = append(logfile.AppendString(append(dst, `,"table":{"name":`...), call.Tables[0]), '}')
	}
	dst = logfile.AppendString(append(dst, `,"query_info":{"query_string":`...), call.SQL)
	dst = append(appendField(dst, "uid", call.Call), '}')
	dst = append(logfile.AppendText(append(dst, `,"policy":{"name":"selectgate"`...), "uid", call.Policy), '}')

	dst = logfile.AppendStrings(append(dst, `,"unmapped":{"tables":`...), call.Tables)
	dst = appendReach(dst, call)
	dst = appendParams(logfile.AppendKey(dst, "params"), call.Params)
	dst = logfile.AppendSQLBase64(dst, call.SQL)
	dst = logfile.AppendText(dst, "principal", call.Principal)
	dst = strconv.AppendBool(logfile.AppendKey(dst, "probe"), call.Probe)
	dst = logfile.AppendText(dst, "rule", call.Rule)
	dst = logfile.AppendText(dst, "dialect", call.Dialect)
	dst = logfile.AppendText(dst, "fingerprint", call.Fingerprint)
	dst = logfile.AppendText(dst, "kind", kindOf(call))
	dst = logfile.AppendText(dst, "redacted", call.Redacted)
	dst = logfile.AppendNumber(dst, "omitted", call.Omitted)
	dst = logfile.AppendNumber(dst, "rows", call.Rows)
	dst = logfile.AppendNumber(dst, "bytes", call.Bytes)
	return append(dst, "}}\n"...)
}

var ocsfAuthentications = map[string]string{
	"login":        ocsfLogon + ocsfSuccess + ocsfInformational,
	"login_failed": ocsfLogon + ocsfFailure + ocsfLow,
	"logout":       ocsfLogoff + ocsfSuccess + ocsfInformational,
}

func appendOCSFEvent(dst []byte, event *evidence.Event) []byte {
	if start, ok := ocsfAuthentications[event.Type]; ok {
		dst = append(logfile.AppendString(append(append(dst, start...), `,"user":{"name":`...), cmp.Or(event.Agent, event.Details["user"], "unknown")), '}')
		dst = appendOCSFSource(appendOCSFSession(dst, event.Session), event.Client)
	} else {
		dst = appendField(append(dst, ocsfOther+ocsfInformational...), "activity_name", event.Type)
		if event.Error == "" {
			dst = append(dst, ocsfSuccess...)
		} else {
			dst = append(dst, ocsfFailure...)
		}
	}
	dst = logfile.AppendText(dst, "status_detail", event.Error)
	dst = append(appendOCSFOrigin(dst, event.Time, event.Seq, event.Session), '}')
	dst = logfile.AppendObject(append(dst, `,"unmapped":{"details":`...), event.Details)
	dst = logfile.AppendText(dst, "agent", event.Agent)
	dst = logfile.AppendText(dst, "principal", event.Principal)
	dst = strconv.AppendBool(logfile.AppendKey(dst, "probe"), event.Probe)
	dst = logfile.AppendText(dst, "application", event.Application)
	dst = logfile.AppendText(dst, "database", event.Database)
	dst = logfile.AppendText(dst, "dialect", event.Dialect)
	dst = logfile.AppendText(dst, "operator", event.Operator)
	dst = logfile.AppendText(dst, "policy", event.Policy)
	return append(dst, "}}\n"...)
}

// appendOCSFOrigin appends the time, and the metadata without its closing brace.
func appendOCSFOrigin(dst []byte, when time.Time, seq int64, session string) []byte {
	dst = append(logfile.AppendNumber(dst, "time", when.UnixMilli()), ocsfMetadata...)
	// The schema's sequence has 32 bits, which a log can outgrow.
	dst = append(strconv.AppendInt(append(dst, `,"original_event_uid":"`...), seq, 10), '"')
	return logfile.AppendText(dst, "correlation_uid", session)
}

func appendOCSFSession(dst []byte, session string) []byte {
	if session == "" {
		return dst
	}
	return append(logfile.AppendString(append(dst, `,"session":{"uid":`...), session), '}')
}

func appendOCSFSource(dst []byte, client string) []byte {
	address, err := netip.ParseAddrPort(client)
	if err != nil {
		return append(logfile.AppendString(append(dst, `,"src_endpoint":{"name":`...), cmp.Or(client, "unknown")), '}')
	}
	dst = append(address.Addr().Unmap().WithZone("").AppendTo(append(dst, `,"src_endpoint":{"ip":"`...)), '"')
	return append(logfile.AppendNumber(dst, "port", int64(address.Port())), '}')
}
