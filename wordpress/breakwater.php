<?php
/**
 * Plugin Name: Breakwater
 * Description: Tags each page with what it shows, and purges only the pages that an edit changes.
 * Requires at least: 6.1
 * Requires PHP: 7.4
 *
 * Copy this file to wp-content/mu-plugins/. It needs `preset wordpress` and has no settings.
 *
 * The tags:
 *   p5, t5, u5      shows post, term or user 5
 *   l5              links to post 5
 *   c5              shows post 5's comments, or their number
 *   in-t5, in-u5    lists the posts of a term or an author
 *   in-2026         lists the posts of a year
 *   list-TYPE       lists posts of a type, chosen in some other way
 *   newest          links to the few newest posts
 *   filed-TYPE      lists posts by their terms, but is not one term's archive
 *   match-TYPE      lists posts by something that any edit can change, as a search does
 *   terms-TAXONOMY, users, comments    lists those
 *   comment-feed    is the feed of all comments
 *   missing         found nothing, or is a redirect
 *   many            shows too much to tag
 */

namespace Breakwater;

defined('ABSPATH') || exit;

/** Some proxies refuse a response with more than 4 KB of headers. */
const MAX_HEADER = 3000;
/** The length of the longest list that the tag "newest" is good for. */
const NEWEST = 20;
/** Stands for the whole site. Any other word with a leading slash is a prefix of URLs. */
const SITE = '/';

/** Finds out what a page shows, and says so in Cache-Tag. */
final class Page
{
	private const UNKNOWN = 'Cache-Tag: many';

	private array $tags = [];
	private array $queries = [];
	private bool $only_links = false;

	public function __construct()
	{
		// A query has its posts only later, and get_posts() runs no hook then.
		add_action('pre_get_posts', function ($query) {
			$this->queries[] = [$query, $this->only_links || $query->get('breakwater_only_links')];
		});
		// Lists of links can be on every page, and an edit of a post's text must not purge them.
		foreach (['widget_posts_args', 'get_pages_query_args'] as $hook) {
			add_filter($hook, fn($args) => ['breakwater_only_links' => true] + $args);
		}
		add_filter('render_block_data', function ($block) {
			$this->only_links = $block['blockName'] === 'core/latest-posts' && empty($block['attrs']['displayPostContent']);
			return $block;
		});
		$this->watch('render_block', function () {
			$this->only_links = false;
			return [];
		});
		foreach (['the_title', 'post_link', 'page_link', 'post_type_link', 'attachment_link'] as $hook) {
			$this->watch($hook, fn($_, $post = 0) => ['l' . ($post->ID ?? (int) $post)]);
		}
		foreach (['get_the_excerpt', 'get_post_metadata', 'wp_get_attachment_url'] as $hook) {
			$this->watch($hook, fn($_, $post = 0) => ['p' . ($post->ID ?? (int) $post)]);
		}
		$this->watch('rest_prepare_comment', fn($_, $comment) => ["c$comment->comment_post_ID"]);
		$this->watch('rest_prepare_user', fn($_, $user) => ["u$user->ID"]);
		$this->watch('rest_request_after_callbacks', fn($response) => is_wp_error($response) ? ['missing'] : []);
		$this->watch('author_link', fn($_, $id = 0) => ["u$id"]);
		$this->watch('the_author', fn() => ['u' . ($GLOBALS['authordata']->ID ?? 0)]);
		$this->watch('get_the_author_display_name', fn($_, $id = 0) => ["u$id"]);
		$this->watch('get_comment_author', fn($_, $id = 0, $comment = null) => empty($comment->user_id) ? [] : ["u$comment->user_id"]);
		$this->watch('get_comments_number', fn($_, $id = 0) => ['c' . (int) $id]);
		$this->watch('get_term', fn($term) => isset($term->term_id) ? ["t$term->term_id"] : []);
		$this->watch('get_terms_args', fn($args, $taxonomies) => self::terms($args, (array) $taxonomies));
		$this->watch('pre_get_comments', fn($query) => self::comments($query->query_vars));
		$this->watch('comment_feed_where', fn($_, $query) => $query->is_singular ? [] : ['comments', 'comment-feed']);
		$this->watch('pre_get_users', fn() => ['users']);
		$this->watch('wp_redirect', fn() => ['missing']);
		// These read the posts table without a WP_Query.
		$this->watch('getarchives_where', fn($_, $args) => ["list-{$args['post_type']}"]);
		$this->watch('get_calendar', fn() => ['list-post']);
		$this->watch('get_pages', fn($_, $args) => ["list-{$args['post_type']}"]);
		foreach (['get_previous_post_where', 'get_next_post_where'] as $hook) {
			$this->watch($hook, fn($_, $in_term, $excluded, $taxonomy, $post) => $in_term || $excluded ? ["list-$post->post_type", "filed-$post->post_type"] : []);
		}
		// This stands if anything sends the headers before the page is complete.
		header(self::UNKNOWN, false);
		ob_start(function ($body, $phase) {
			if ($phase & PHP_OUTPUT_HANDLER_FINAL && !($phase & PHP_OUTPUT_HANDLER_CLEAN) && !headers_sent()) {
				$others = array_diff(preg_grep('/^Cache-Tag:/i', headers_list()), [self::UNKNOWN]);
				header('Cache-Tag: ' . $this->all());
				array_map(fn($line) => header($line, false), $others);
			}
			return $body;
		}, 4 * MB_IN_BYTES); // a larger response is a download, and must not fill PHP's memory
	}

	private function watch(string $hook, callable $tags): void
	{
		add_filter($hook, function (...$arguments) use ($tags) {
			$this->tags += array_fill_keys($tags(...$arguments), true);
			return $arguments[0];
		}, 10, 5);
	}

	private function all(): string
	{
		$tags = array_keys($this->tags);
		foreach ($this->queries as [$query, $only_links]) {
			array_push($tags, ...self::lists($query, $only_links));
			foreach ((array) $query->posts as $post) {
				$tags[] = ($only_links ? 'l' : 'p') . ($post->ID ?? (int) $post);
			}
			if ($query->is_comment_feed && $query->is_singular && $query->post) {
				$tags[] = "c{$query->post->ID}";
			}
			if ($query->is_404 || !$query->posts && $query->is_main_query()) {
				$tags[] = 'missing';
			}
		}
		$header = implode(' ', array_diff(array_unique($tags), ['p0', 'l0', 'u0', 'c0']));
		return strlen($header) > MAX_HEADER ? 'many' : $header;
	}

	/** Returns the tags by which a query is purged when a post joins or leaves its results. */
	private static function lists(\WP_Query $query, bool $only_links): array
	{
		$vars = $query->query_vars;
		if ($query->is_singular) {
			return [];
		}
		$types = (array) (($vars['post_type'] ?? '') ?: ($query->is_search || $query->is_tax ? 'any' : 'post'));
		$order = $vars['orderby'] ?? '';
		$by_date = $only_links && $types === ['page'] || in_array($order, ['', 'date', 'post_date', 'ID', 'id', 'none', 'post__in', 'rand'], true);
		if (!$by_date || ($vars['s'] ?? '') !== '' || !empty($query->meta_query->queries) || !empty($query->date_query->queries) || !empty($vars['date_query'])) {
			return preg_filter('/^/', 'match-', $types);
		}
		if (!empty($vars['post__in'])) {
			return preg_filter('/^/', 'p', array_map('intval', (array) $vars['post__in']));
		}
		// An archive shows only what is in its term, so other posts cannot move it.
		$term = $query->is_main_query() && count($query->tax_query->queries ?? []) === 1 ? $query->queried_object : null;
		$clause = $query->tax_query->queries[0] ?? [];
		if ($term instanceof \WP_Term && ($clause['operator'] ?? '') === 'IN' && count((array) $clause['terms']) === 1) {
			return ["in-t$term->term_id", "t$term->term_id"];
		}
		$filed = empty($query->tax_query->queries) ? [] : preg_filter('/^/', 'filed-', $types);
		if (ctype_digit((string) ($vars['author'] ?? '')) && $vars['author'] > 0) {
			return ["in-u{$vars['author']}", "u{$vars['author']}", ...$filed];
		}
		$from_top = empty($vars['offset']) && ($vars['paged'] ?? 0) <= 1 && $order !== 'rand' && strtoupper($vars['order'] ?? '') === 'DESC';
		if ($only_links && $types === ['post'] && !$filed && $from_top && in_array((int) $vars['posts_per_page'], range(1, NEWEST), true)) {
			return ['newest'];
		}
		$year = (int) (($vars['year'] ?? 0) ?: substr((string) ($vars['m'] ?? ''), 0, 4));
		return [...$year ? ["in-$year"] : preg_filter('/^/', 'list-', $types), ...$filed];
	}

	private static function terms(array $args, array $taxonomies): array
	{
		if (!empty($args['object_ids'])) {
			return []; // whoever shows a post's terms has that post's tag
		}
		$one = !empty($args['slug']) || !empty($args['term_taxonomy_id']) || !empty($args['name']) || !empty($args['include']);
		return $one && empty($args['hide_empty']) ? [] : preg_filter('/^/', 'terms-', $taxonomies ?: ['any']);
	}

	private static function comments(array $vars): array
	{
		if (!empty($vars['count']) && !empty($vars['date_query'])) {
			return []; // this finds the page that a link to an older comment leads to
		}
		$posts = array_filter(array_map('intval', array_merge([$vars['post_id'] ?? 0], (array) ($vars['post__in'] ?? []))));
		return $posts ? preg_filter('/^/', 'c', $posts) : ['comments'];
	}
}

/** Turns WordPress's events into the tags of the pages that they change. */
final class Changes
{
	/** Posts of these types are a part of every page. */
	private const DESIGN = ['nav_menu_item', 'custom_css', 'wp_block', 'wp_navigation', 'wp_template', 'wp_template_part', 'wp_global_styles', 'wp_font_face'];
	/** Settings that are not registered as such. */
	private const OPTIONS = '/^(theme_mods_|widget_|sidebars_widgets$|active_plugins$|(template|stylesheet|home|siteurl|blog\w+|site_icon|site_logo'
		. '|permalink_structure|\w+_base|\w+_format|timezone_string|gmt_offset|WPLANG|show_on_front|page_(on_front|for_posts|comments)|posts_per_\w+'
		. '|rss_use_excerpt|comments_per_page|comment_(order|registration)|thread_comments\w*|default_comments_page|show_avatars|avatar_\w+)$)/';

	private Purges $purges;

	public function __construct(Purges $purges)
	{
		$this->purges = $purges;
		// A post's old terms and neighbours can be found only before it changes.
		add_action('pre_post_update', function ($id, $new) {
			$old = get_post($id);
			if (self::moves($old, (object) $new)) {
				$this->listed($old);
			}
		}, 10, 2);
		add_action('wp_insert_post', function ($id, $post, $update) {
			$update ? $this->edited($post) : $this->listed($post);
		}, 10, 3);
		add_action('post_updated', function ($id, $new, $old) {
			if (self::moves($old, $new)) {
				$this->listed($new);
			}
			$nested = is_post_type_hierarchical($new->post_type);
			if (self::differ($old, $new, 'post_name', 'post_parent')) {
				// A page's slug is also in the URLs of the pages below it.
				$this->edited($new, "l$id", $nested ? SITE : 'missing');
			} elseif (self::differ($old, $new, 'post_title', 'menu_order')) {
				$this->edited($new, "l$id", ...$nested ? ["list-$new->post_type"] : []);
			}
		}, 10, 3);
		// A scheduled post is published without either of the hooks above.
		add_action('future_to_publish', fn($post) => $this->listed($post));
		add_action('before_delete_post', fn($id) => $this->listed(get_post($id)));
		add_action('set_object_terms', [$this, 'terms_set'], 10, 6);
		add_action('deleted_term_relationships', fn($id, $old, $taxonomy) => $this->terms_set($id, [], [], $taxonomy, false, $old), 10, 3);
		foreach (['added', 'updated', 'deleted'] as $verb) {
			add_action("{$verb}_post_meta", [$this, 'meta_changed'], 10, 3);
			add_action("{$verb}_term_meta", fn($_, $id) => $this->by_writer("t$id"), 10, 2);
		}

		add_action('add_attachment', fn($id) => $this->edited(get_post($id), 'list-attachment', 'missing'));
		add_action('edit_attachment', fn($id) => $this->edited(get_post($id), "l$id"));
		add_action('delete_attachment', fn($id) => $purges->add("p$id", "l$id", 'list-attachment', 'match-attachment'));
		add_filter('wp_delete_file', [$this, 'file_deleted']);

		add_action('wp_insert_comment', fn($id, $comment) => $this->commented($comment, $comment->comment_approved == 1), 10, 2);
		add_action('edit_comment', fn($id) => $this->commented(get_comment($id), get_comment($id)->comment_approved == 1));
		add_action('transition_comment_status', fn($new, $old, $comment) => $this->commented($comment, in_array('approved', [$new, $old], true)), 10, 3);

		// A new term is empty, and can come from a draft.
		add_action('created_term', fn() => $purges->add('missing'));
		foreach (['edited_term', 'delete_term'] as $hook) {
			add_action($hook, fn($id, $_, $taxonomy) => $purges->add(...$taxonomy === 'nav_menu' ? [SITE] : ["t$id", "terms-$taxonomy", 'terms-any', 'missing']), 10, 3);
		}
		add_action('profile_update', fn($id) => user_can($id, 'edit_posts') || count_user_posts($id, 'post', true) ? $purges->add("u$id", 'users') : null);
		add_action('deleted_user', fn($id, $heir) => $purges->add(...$heir ? [SITE] : ["u$id"]), 10, 2);

		foreach (['added_option', 'updated_option', 'deleted_option'] as $hook) {
			add_action($hook, [$this, 'option_changed']);
		}
		foreach (['customize_save_after', 'upgrader_process_complete', 'wp_update_nav_menu'] as $hook) {
			add_action($hook, fn() => $purges->add(SITE));
		}
		// The file editors have no hook for a save.
		add_action('admin_init', function () use ($purges) {
			if (isset($_POST['newcontent']) && (current_user_can('edit_themes') || current_user_can('edit_plugins'))) {
				$purges->add(SITE);
			}
		});
		add_action('breakwater_purge', fn(...$words) => $purges->add(...$words ?: [SITE]), 10, 99);
	}

	/** Reports whether a post may take another place in lists. */
	private static function moves(object $old, object $new): bool
	{
		return self::differ($old, $new, 'post_status', 'post_date', 'post_author', 'post_type', 'post_password');
	}

	private static function differ(object $old, object $new, string ...$fields): bool
	{
		return (bool) array_filter($fields, fn($field) => (string) $old->$field !== (string) $new->$field);
	}

	private static function is_public(?\WP_Post $post): bool
	{
		return $post && $post->post_type !== 'revision' && is_post_status_viewable(get_post_status($post));
	}

	private function edited(?\WP_Post $post, string ...$more): void
	{
		if (!self::is_public($post)) {
			return;
		}
		$type = $post->post_type;
		if (in_array($type, self::DESIGN, true)) {
			// WordPress makes some of these by itself, when a page first needs them.
			$this->by_writer(SITE);
		} elseif (is_post_type_viewable($type)) {
			$this->purges->add("p$post->ID", "match-$type", 'match-any', ...$more);
		} elseif ($type !== 'oembed_cache') {
			$this->by_writer("p$post->ID", "match-$type", "list-$type");
		}
	}

	/** Purges for a post that joins or leaves the lists that it now belongs to. */
	private function listed(?\WP_Post $post): void
	{
		if (!self::is_public($post)) {
			return;
		}
		$tags = ["l$post->ID", "list-$post->post_type", 'list-any', "in-u$post->post_author", 'in-' . substr($post->post_date, 0, 4), 'users', 'missing'];
		if (self::is_among_newest($post)) {
			$tags[] = 'newest';
		}
		if ($post->comment_count > 0) {
			$tags[] = 'comments';
		}
		foreach (get_object_taxonomies($post->post_type) as $taxonomy) {
			array_push($tags, ...self::archives(wp_get_object_terms($post->ID, $taxonomy, ['fields' => 'ids']), $taxonomy));
		}
		$this->edited($post, ...$tags, ...self::neighbours($post));
	}

	private static function is_among_newest(\WP_Post $post): bool
	{
		global $wpdb;
		return $post->post_type === 'post' && !$wpdb->get_var($wpdb->prepare(
			"SELECT ID FROM $wpdb->posts WHERE post_type = 'post' AND post_status = 'publish' AND post_date > %s LIMIT %d, 1",
			$post->post_date, NEWEST
		));
	}

	/** Returns the tags of the posts whose "previous" and "next" links lead past or to this one. */
	private static function neighbours(\WP_Post $post): array
	{
		global $wpdb;
		$tags = [];
		foreach (['<' => 'DESC', '>' => 'ASC'] as $side => $order) {
			// Any that have the same date come first, so look a little further.
			$ids = $wpdb->get_col($wpdb->prepare(
				"SELECT ID FROM $wpdb->posts WHERE post_type = %s AND post_status = 'publish' AND post_date $side= %s AND ID != %d ORDER BY post_date $order LIMIT 2",
				$post->post_type, $post->post_date, $post->ID
			));
			array_push($tags, ...preg_filter('/^/', 'l', $ids));
		}
		return $tags;
	}

	private static function archives(array $term_ids, string $taxonomy): array
	{
		$tags = $term_ids ? ["terms-$taxonomy", 'terms-any'] : [];
		foreach ($term_ids as $id) {
			array_push($tags, "in-t$id", ...preg_filter('/^/', 'in-t', get_ancestors($id, $taxonomy, 'taxonomy')));
		}
		return $tags;
	}

	public function terms_set($id, $_, $new, $taxonomy, $appended, $old): void
	{
		$changed = array_merge(array_diff($new, $old), array_diff($old, $new));
		$post = get_post($id);
		if ($changed && self::is_public($post) && is_object_in_taxonomy($post->post_type, $taxonomy)) {
			$ids = get_terms(['taxonomy' => $taxonomy, 'term_taxonomy_id' => $changed, 'hide_empty' => false, 'fields' => 'ids']);
			$in_link = strpos(get_option('permalink_structure'), "%$taxonomy%") !== false ? ["l$id"] : [];
			$this->edited($post, "filed-$post->post_type", 'filed-any', 'missing', ...$in_link, ...self::archives($ids, $taxonomy));
		}
	}

	public function meta_changed($_, $id, $key): void
	{
		// Opening the editor sets a lock, and counters of views write for any visitor.
		if (!preg_match('/^_(edit_lock|edit_last|oembed_|pingme|encloseme)/', $key) && self::is_writer()) {
			$this->edited(get_post($id));
		}
	}

	public function file_deleted($file)
	{
		$uploads = wp_get_upload_dir();
		if (is_string($file) && strpos($file, $uploads['basedir'] . '/') === 0) {
			$name = implode('/', array_map('rawurlencode', explode('/', substr($file, strlen($uploads['basedir'])))));
			$this->purges->add(wp_parse_url($uploads['baseurl'], PHP_URL_PATH) . $name);
		}
		return $file;
	}

	private function commented(\WP_Comment $comment, bool $shown): void
	{
		if ($shown && self::is_public(get_post($comment->comment_post_ID))) {
			$this->purges->add("c$comment->comment_post_ID", 'comment-feed');
			// Recent comments can be on every page, and a visitor must not be able to purge them all.
			$this->by_writer('comments');
		}
	}

	public function option_changed($name): void
	{
		$saved_by_form = ($GLOBALS['pagenow'] ?? '') === 'options.php' && !preg_match('/^(_site)?_transient|^cron$/', $name);
		if ($name === 'sticky_posts') {
			$this->by_writer('list-post');
		} elseif ($saved_by_form || preg_match(self::OPTIONS, $name) || isset(get_registered_settings()[$name])) {
			$this->by_writer(SITE);
		}
	}

	/** Purges unless the change is a side effect of a visitor's request. */
	private function by_writer(string ...$words): void
	{
		if (self::is_writer()) {
			$this->purges->add(...$words);
		}
	}

	private static function is_writer(): bool
	{
		return PHP_SAPI === 'cli' || wp_doing_cron() || did_action('set_current_user') && current_user_can('edit_posts');
	}
}

/** Takes purges to Breakwater, which reads them from the responses to writes and admin pages. */
final class Purges
{
	private const ACTION = 'breakwater_relay';
	private const RETRY = 'breakwater_retry';

	private array $words = [];

	public function __construct(bool $watched)
	{
		if ($watched) {
			// The header is always sent, so that the preset does not purge the site.
			header_register_callback(fn() => header('Breakwater-Purge: ' . ($this->take() ?: 'nothing')));
		}
		// An empty response has not sent its header yet, and still can.
		add_action('shutdown', fn() => $watched && !headers_sent() ? null : $this->relay($this->take()), PHP_INT_MAX);
		add_action(self::RETRY, [$this, 'relay'], 10, 2);
		add_action('plugins_loaded', [$this, 'answer_relay']);
	}

	public function add(string ...$words): void
	{
		$this->words += array_fill_keys($words, true) + ['many' => true];
	}

	private function take(): string
	{
		$list = implode(' ', array_keys($this->words));
		$all = isset($this->words[SITE]) || strlen($list) > MAX_HEADER;
		$this->words = [];
		return $all ? SITE : $list;
	}

	/** Cron and WP-CLI have no response, so they ask the site for one that names their purges. */
	public function relay(string $list, int $attempt = 1): void
	{
		if ($list === '' || wp_installing()) {
			return;
		}
		$expires = time() + 5 * MINUTE_IN_SECONDS;
		$response = wp_remote_post(home_url('/?' . self::ACTION), [
			'body' => ['list' => $list, 'expires' => $expires, 'signature' => wp_hash(self::ACTION . " $expires $list")],
			'timeout' => 10,
			'redirection' => 0,
			'sslverify' => apply_filters('https_local_ssl_verify', false), // as for WordPress's own requests to itself
		]);
		// Breakwater removes the header once it has purged.
		$status = wp_remote_retrieve_response_code($response);
		if ($status === 204 && wp_remote_retrieve_header($response, 'breakwater-purge') === '') {
			return;
		}
		$why = is_wp_error($response) ? $response->get_error_message() : ($status === 204 ? 'no cache with `preset wordpress` is in front' : "status $status");
		error_log('Breakwater: could not purge through ' . home_url('/') . ": $why");
		if ($attempt < 5) {
			wp_schedule_single_event(time() + MINUTE_IN_SECONDS * $attempt, self::RETRY, [$list, $attempt + 1]);
		}
	}

	public function answer_relay(): void
	{
		if (!isset($_GET[self::ACTION])) {
			return;
		}
		[$list, $expires, $signature] = array_map(fn($name) => is_string($_POST[$name] ?? null) ? $_POST[$name] : '', ['list', 'expires', 'signature']);
		$signed = (int) $expires >= time() && hash_equals(wp_hash(self::ACTION . ' ' . (int) $expires . " $list"), $signature);
		if ($signed) {
			$this->add(...explode(' ', $list));
		}
		status_header($signed ? 204 : 403);
		exit;
	}
}

(function () {
	$is_read = in_array($_SERVER['REQUEST_METHOD'] ?? 'GET', ['GET', 'HEAD', 'OPTIONS'], true);
	$has_client = PHP_SAPI !== 'cli' && !wp_doing_cron();
	new Changes(new Purges($has_client && (!$is_read || is_admin())));
	if ($has_client && $is_read && !is_admin()) {
		new Page();
	}
})();
