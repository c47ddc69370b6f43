package config

import (
	"strings"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// Every cache block shares these two sets.
var (
	inertHeaders      = names.NewSet(InertHeaders...)
	thirdPartyCookies = names.NewSet(ThirdPartyCookies...)
)

// list reads lines of a label, a colon and names.
func list(text string) (all []string) {
	for line := range strings.Lines(text) {
		_, words, _ := strings.Cut(line, ":")
		all = append(all, strings.Fields(words)...)
	}
	return all
}

// InertHeaders are the request headers that browsers, CDNs and load balancers add
// whatever the page. They are left out of the key. The names are in Go's
// canonical form.
var InertHeaders = list(`
Browsers:     User-Agent Referer Accept-Language Accept-Charset Cache-Control Pragma Priority Upgrade-Insecure-Requests Dnt
Browsers:     Sec-Fetch-Site Sec-Fetch-Mode Sec-Fetch-Dest Sec-Fetch-User Sec-Ch-Ua Sec-Ch-Ua-Mobile Sec-Ch-Ua-Platform Sec-*
Browsers:     Purpose X-Purpose X-Moz Save-Data Device-Memory Downlink Ect Rtt Alt-Used Available-Dictionary Dictionary-Id X-Edge-Shopping-Flag
Crawlers:     From Amp-Cache-Transform X-Openai-Host-Hash
Connections:  Te Keep-Alive Proxy-Connection Http2-Settings Content-Length Early-Data Via Cdn-Loop Max-Forwards Connect-Time Total-Route-Time
Addresses:    X-Forwarded-For X-Original-Forwarded-For X-Forwarded-Server X-Real-Ip Client-Ip X-Client-Ip X-Client-Port True-Client-Ip
Request ids:  X-Request-Id Request-Id X-Correlation-Id Correlation-Id X-Trace-Id X-Request-Start X-Queue-Start Rndr-Id
Traces:       Traceparent Tracestate Baggage B3 X-B3-* X-Ot-Span-Context Uber-Trace-Id Sentry-Trace X-Datadog-* Newrelic
Traces:       Elastic-Apm-Traceparent Request-Context X-Dynatrace
Cloudflare:   Cf-Ray Cf-Connecting-Ip Cf-Connecting-Ipv6 Cf-Pseudo-Ipv4 Cf-Ipcountry Cf-Ipcity Cf-Ipcontinent Cf-Iplatitude
Cloudflare:   Cf-Iplongitude Cf-Region Cf-Region-Code Cf-Metro-Code Cf-Postal-Code Cf-Timezone Cf-Device-Type Cf-Ew-Via
Cloudflare:   Cf-Warp-Tag-Id Cf-Request-Id Cf-Bot-Score Cf-Verified-Bot Cf-Ja3-Hash Cf-Ja4
Amazon:       X-Amz-Cf-Id X-Amzn-Trace-Id X-Amzn-Tls-Version X-Amzn-Tls-Cipher-Suite Cloudfront-Viewer-* Cloudfront-Is-*
Google:       X-Cloud-Trace-Context X-Client-Geo-Location X-Appengine-Country X-Appengine-Region X-Appengine-City*
Azure:        X-Azure-Ref X-Azure-Clientip X-Azure-Socketip X-Azure-Requestchain* X-Azure-Ja4-Fingerprint X-Appgw-Trace-Id X-Arr-Log-Id
Envoy:        X-Envoy-External-Address X-Envoy-Expected-Rq-Timeout-Ms X-Envoy-Attempt-Count X-Envoy-Decorator-Operation
Other edges:  Fastly-Client-Ip Fastly-Ff X-Varnish X-Timer Akamai-Origin-Hop Akamai-Grn X-Akamai-Edgescape Do-Connecting-Ip
Other edges:  Fly-Client-Ip Fly-Request-Id Fly-Region Fly-Traceparent Fly-Tracestate X-Vercel-Id X-Vercel-Ip-* X-Sucuri-Clientip
`)

// ThirdPartyCookies are ignored by default: only a vendor's script or edge reads
// them. They do not reach the origin in a shared fetch, so a star stands only for
// an account's id. None of them picks an upstream or an experiment's arm.
var ThirdPartyCookies = list(`
Google:       _ga _ga_* _gid _gat _gat_* _dc_gtm_* _gac_* _gcl_au _gcl_aw _gcl_dc _gcl_gb _gcl_gs _gcl_ag _gcl_gf _gcl_ha
Google:       __utma __utmb __utmc __utmt __utmv __utmz __gads __gpi __gpi_optout __eoi __gsas FCNEC FPAU FPID FPLC FPGCLAW g_state
Cloudflare:   __cf_bm cf_clearance _cfuvid __cfruid __cfwaitingroom __cfseq cf_chl_rc_i cf_chl_rc_ni cf_chl_rc_m
Other edges:  aws-waf-token ak_bmsc bm_sv bm_sz bm_mi _abck datadome _pxvid _px3 _pxhd pxcts incap_ses_* visid_incap_*
Meta:         _fbp _fbc
Microsoft:    _clck _clsk _uetsid _uetvid _uetmsclkid
Social:       _ttp _tt_enable_cookie ttcsid ttcsid_* _pin_unauth _epik _derived_epik _rdt_uuid _rdt_cid _scid _scid_r _sctr _ScCbts
Social:       _twclid li_fat_id ln_or
Advertising:  cto_bundle cto_bidid cto_dna_bundle _pubcid _sharedid _sharedID __qca _cc_id panoramaId panoramaId_expiry _lr_env_src_ats
Advertising:  _lr_retry_request __adroll_fpc __ar_v4
Marketing:    __hstc __hssc __hssrc hubspotutk messagesUtk __kla_id _mkto_trk mailchimp_landing_site
Analytics:    ajs_anonymous_id ajs_user_id ajs_group_id analytics_session_id analytics_session_id.last_access mp_*_mixpanel
Analytics:    AMP_* _hp2_id.* _hp2_ses_props.* _hp2_props.* _pk_*
Analytics:    _sp_id.* _sp_ses.* ph_*_posthog AMCV_* AMCVS_* s_cc s_sq s_fid s_vi _dd_s _cs_c _cs_id _cs_s fs_uid fs_lua
Hotjar:       _hjSession_* _hjSessionUser_* _hjid _hjFirstSeen _hjAbsoluteSessionInProgress _hjIncludedIn* _hjTLDTest
Hotjar:       _hjCookieTest _hjHasCachedUserAttributes _hjUserAttributesHash _hjDonePolls _hjMinimizedPolls _hjClosedSurveyInvites
Yandex:       _ym_uid _ym_d _ym_isad _ym_visorc _ym_visorc_* _ym_hostIndex _ym_metrika_enabled
China:        Hm_lvt_* Hm_lpvt_* HMACCOUNT CNZZDATA* UM_distinctid
WordPress:    tk_ai tk_qs tk_or tk_lr tk_r3d tk_tc sbjs_*
Support:      intercom-id-* intercom-session-* intercom-device-id-* __zlcmid crisp-client* TawkConnectionTime twk_uuid_* drift_aid
Payments:     __stripe_mid __stripe_sid
`)

// ConsentCookies is what "consent" stands for in ignore_cookies. They are not
// ignored by default, since some sites read them to decide which scripts to send.
var ConsentCookies = list(`
OneTrust:     OptanonConsent OptanonAlertBoxClosed OTAdditionalConsentString OneTrustWPCCPAGoogleOptOut
Cookiebot:    CookieConsent CookieConsentBulkSetting-*
IAB:          euconsent-v2 eupubconsent-v2 usprivacy addtl_consent
Google:       FCCDCF
Others:       cookieyes-consent didomi_token _iub_cs-* osano_consentmanager osano_consentmanager_uuid CookieScriptConsent
Others:       axeptio_cookies axeptio_authorized_vendors axeptio_all_vendors notice_preferences notice_gdpr_prefs notice_behavior
Others:       cmapi_cookie_privacy cmapi_gtm_bl consentUUID consentDate CookieInformationConsent cookiefirst-consent cookiehub
Others:       __hs_cookie_cat_pref __hs_opt_out __cmpconsent* __cmpcccu*
`)

// TrackingParameters is what "tracking" stands for in ignore_query.
var TrackingParameters = list(`
Google:       utm_* gclid gclsrc dclid gad_source gad_campaignid gbraid wbraid srsltid _ga _gl
Advertising:  msclkid fbclid ttclid twclid li_fat_id rdt_cid epik ScCid sccid yclid ysclid _openstat irclickid
Advertising:  s_kwcid ef_id tblci dicbo ob_click_id bd_vid
Social:       igshid igsh mibextid
Mail:         mc_cid mc_eid _ke _kx mkt_tok _hsenc _hsmi __hstc __hssc __hsfp hsCtaTracking hsa_* vero_id vero_conv
Mail:         ml_subscriber ml_subscriber_hash oly_anon_id oly_enc_id ck_subscriber_id _bhlid sc_cid
Matomo:       mtm_* pk_campaign pk_kwd pk_keyword pk_source pk_medium pk_content pk_cid piwik_campaign piwik_kwd
`)
