-- The daemon's socket: commands and their answers, events, and getting back after a restart.
--
-- A command stays in `pending` until it is answered, and is sent again on each new connection.
-- Its `key` makes that safe. A daemon that a person stopped is started only by their next command.

local text = require("outlay.text")

local uv = vim.uv or vim.loop
local PROTOCOL = 1
local LINE_BYTES_MAX = 8 * 1024 * 1024
local RETRY_MS_MIN, RETRY_MS_MAX = 50, 2000
local READ_ONLY = { attach = true, detach = true, list_sessions = true, provide_keys = true }

local Connection = {}
Connection.__index = Connection

--- `hooks` has `connected()`, `lost()` and `event(session, seq, event)`.
function Connection.new(executable, hooks)
  return setmetatable({
    executable = executable,
    hooks = hooks,
    pending = {},
    last_id = 0,
    retry_ms = RETRY_MS_MIN,
    key_prefix = ("nvim-%d-%d-%.0f-"):format(vim.fn.getpid(), os.time(), uv.hrtime()),
  }, Connection)
end

--- Send a command, starting the daemon if need be. A refusal is shown, and `done` then gets nil.
function Connection:send(command, done)
  self.last_id = self.last_id + 1
  command.id = self.last_id
  if not READ_ONLY[command.type] then
    command.key = self.key_prefix .. command.id
  end
  local request = { line = vim.json.encode(command) .. "\n", done = done or function() end }
  if #request.line > LINE_BYTES_MAX then
    text.notify("the daemon takes no more than 8 MiB at once", vim.log.levels.ERROR)
    return request.done(nil)
  end
  self.pending[command.id] = request
  if self.ready then
    self.pipe:write(request.line)
  elseif not (self.notice and self.notice.restarting) then
    self:start_daemon()
  end
end

--- Each of these names code to load, or folders to look for it in.
local LOADING = {
  "PATH",
  "PYTHONPATH",
  "PYTHONHOME",
  "PYTHONUSERBASE",
  "PYENV_DIR",
  "BASH_ENV",
  "LD_LIBRARY_PATH",
  "LD_PRELOAD",
}

--- The top of the repository that the editor is in, or else its directory. Never the home folder.
local function project()
  local home = (uv.fs_realpath(uv.os_homedir()) or "") .. "/"
  local folder = uv.fs_realpath(vim.fn.getcwd()) or "/"
  local top
  while not vim.startswith(home, (folder:gsub("/?$", "/", 1))) do
    if uv.fs_lstat(folder .. "/.git") then
      return folder
    end
    top = top or folder
    folder = vim.fn.fnamemodify(folder, ":h")
  end
  return top
end

--- Whether no agent in this project could have written what the path leads to.
local function is_outside(path)
  local top = project()
  local function in_project(place)
    return top and vim.startswith(place .. "/", top .. "/")
  end
  return vim.startswith(path, "/") and not (in_project(path) or in_project(uv.fs_realpath(path) or path))
end

local function paths_outside(variable)
  return vim.tbl_filter(is_outside, vim.split(vim.env[variable] or "", ":", true))
end

--- A bare name is looked for on the PATH, but not in the project.
local function program_of(executable)
  if executable:find("/") then
    return vim.fn.fnamemodify(executable, ":p")
  end
  for _, folder in ipairs(paths_outside("PATH")) do
    local path = folder .. "/" .. executable
    if is_outside(path) and vim.fn.executable(path) == 1 then
      return path
    end
  end
  return ""
end

--- What to change of the editor's variables, for a program that starts away from the project.
local function variables()
  local changed = { PWD = "/" }
  for _, name in ipairs(LOADING) do
    changed[name] = vim.env[name] and table.concat(paths_outside(name), ":")
  end
  if (vim.env.OUTLAY_HOME or "") ~= "" then
    changed.OUTLAY_HOME = vim.fn.fnamemodify(vim.env.OUTLAY_HOME, ":p")
  end
  return changed
end

function Connection:start_daemon()
  if self.starting then
    return
  end
  local output = {}
  local function keep(_, lines, stream)
    output[stream] = vim.trim(table.concat(lines, "\n"))
  end
  local program = program_of(self.executable)
  local ran, job = pcall(vim.fn.jobstart, { program, "daemon", "start", "--json" }, {
    cwd = "/",
    env = variables(),
    stdin = "null",
    stdout_buffered = true,
    stderr_buffered = true,
    on_stdout = keep,
    on_stderr = keep,
    on_exit = function(_, code)
      self.starting = false
      local decoded, daemon = pcall(vim.json.decode, output.stdout)
      if code ~= 0 or not decoded then
        return self:give_up("the daemon did not start: " .. (output.stderr or ""))
      end
      self.socket = daemon.socket
      self:connect()
    end,
  })
  self.starting = ran and job > 0
  if not self.starting then
    self:give_up(("cannot run %s: set `executable` in setup() to its path"):format(self.executable))
  end
end

function Connection:give_up(message)
  text.notify(message, vim.log.levels.ERROR)
  local pending = self.pending
  self.pending = {}
  for _, request in pairs(pending) do
    request.done(nil)
  end
end

function Connection:connect()
  if self.pipe then
    return
  end
  local pipe, pieces = uv.new_pipe(false), {}
  self.pipe = pipe
  local function read(_, chunk)
    if self.pipe ~= pipe then
      return
    elseif not chunk then
      return self:lose()
    end
    for piece, newline in chunk:gmatch("([^\n]*)(\n?)") do
      pieces[#pieces + 1] = piece
      if newline ~= "" then
        local line = table.concat(pieces)
        pieces = {}
        self:receive(vim.json.decode(line, { luanil = { object = true } }))
      end
    end
  end
  pipe:connect(self.socket, function(failure)
    if failure then
      vim.schedule(function()
        self:lose()
      end)
    else
      pipe:read_start(vim.schedule_wrap(read))
    end
  end)
end

function Connection:close()
  self.pipe:close()
  self.pipe, self.ready = nil, false
end

function Connection:lose()
  local crashed = self.ready and not self.notice
  self:close()
  self.hooks.lost()
  vim.defer_fn(function()
    if crashed then
      self:start_daemon()
    else
      self:connect()
    end
  end, self.retry_ms)
  self.retry_ms = math.min(self.retry_ms * 2, RETRY_MS_MAX)
  if self.retry_ms == RETRY_MS_MAX then
    self.notice = nil -- If a restart has failed, the next command may start the daemon.
  end
end

function Connection:greet(hello)
  if hello.protocol ~= PROTOCOL then
    self:close()
    local message = "the daemon speaks protocol %d and this plugin %d: update the older one"
    return self:give_up(message:format(hello.protocol, PROTOCOL))
  end
  self.ready, self.notice, self.retry_ms = true, nil, RETRY_MS_MIN
  local ids = vim.tbl_keys(self.pending)
  table.sort(ids)
  for _, id in ipairs(ids) do
    self.pipe:write(self.pending[id].line)
  end
  self.hooks.connected()
end

function Connection:receive(line)
  if line.type == "hello" then
    self:greet(line)
  elseif line.type == "shutting_down" then
    self.notice = line
  elseif line.type == "event" then
    self.hooks.event(line.session, line.seq, line.event)
  elseif line.type == "result" or line.type == "error" then
    if line.type == "error" then
      text.notify(line.message, vim.log.levels.ERROR)
    end
    -- Answers come in order, so one without an id belongs to the oldest command.
    local id = line.id or math.min(math.huge, unpack(vim.tbl_keys(self.pending)))
    local request = self.pending[id]
    self.pending[id] = nil
    if request then
      request.done(line.data)
    end
  end
end

return Connection
